//! The sandbox's ptys, and the cells that are their open files.

use super::*;
use crate::pty::{self, MAX_PTYS, Pair, Side, View, terminal_id};
use crate::relation::Relation;

#[derive(Default, Serialize, Deserialize)]
pub struct Ptys {
    /// Those whose master is open.
    pairs: BTreeMap<u32, Pair>,
    ends: BTreeMap<CellId, (u32, Side)>,
    /// A number is taken until its last cell has gone.
    cells: Relation<u32, CellId>,
}

impl<H: Clone> Leader<H> {
    pub(super) fn serve_pty(&mut self, link: LinkId, request: &pty::Request) -> Result<Reply> {
        let ptys = &mut self.ipc.ptys;
        match *request {
            pty::Request::List => Ok(ptys.pairs.keys().copied().collect::<Vec<_>>().into()),
            pty::Request::Describe(number) => Ok(ptys.pairs.get(&number).ok_or(Errno::EIO)?.status().into()),
            pty::Request::OpenMaster(cell, user) => {
                let number = (0..MAX_PTYS).find(|number| !ptys.cells.has(*number)).ok_or(Errno::ENOSPC)?;
                self.check_pty_cell(link, cell)?;
                self.ipc.ptys.pairs.insert(number, Pair::new(user));
                self.add_pty_end(cell, number, Side::Master);
                Ok(number.into())
            }
            pty::Request::OpenSlave(cell, number) => {
                self.check_pty_cell(link, cell)?;
                self.ipc.ptys.pairs.get_mut(&number).ok_or(Errno::EIO)?.open_slave()?;
                self.add_pty_end(cell, number, Side::Slave);
                Ok(().into())
            }
            pty::Request::Reopen(cell, number, is_master) => {
                self.check_pty_cell(link, cell)?;
                self.add_pty_end(cell, number, if is_master { Side::Master } else { Side::Slave });
                Ok(().into())
            }
            pty::Request::Use(cell, ref op) => {
                self.ipc.cells.get(link, cell)?;
                let (number, side) = *ptys.ends.get(&cell).ok_or(Errno::EIO)?;
                let mut signals = Vec::new();
                let reply = ptys.pairs.get_mut(&number).ok_or(Errno::EIO)?.apply(side, op, &mut signals);
                self.raise_each(Target::Foreground(terminal_id(number)), &signals);
                self.show_pty(number);
                reply
            }
        }
    }

    pub(in crate::leader) fn ptys_to_stored(&self) -> Vec<(u32, stored::Pty)> {
        self.ipc.ptys.pairs.iter().map(|(number, pair)| (*number, pair.to_stored())).collect()
    }

    pub(in crate::leader) fn restore_ptys(&mut self, records: &[(u32, stored::Pty)]) {
        self.ipc.ptys.pairs = records.iter().map(|(number, record)| (*number, Pair::from_stored(record))).collect();
    }

    fn check_pty_cell(&self, link: LinkId, cell: CellId) -> Result<()> {
        self.ipc.cells.get(link, cell).and(errno::require(!self.ipc.ptys.ends.contains_key(&cell), Errno::EBADF))
    }

    fn add_pty_end(&mut self, cell: CellId, number: u32, side: Side) {
        self.ipc.ptys.ends.insert(cell, (number, side));
        self.ipc.ptys.cells.insert(number, cell);
        self.show_pty(number);
    }

    /// Brings the cells of a pty up to date.
    fn show_pty(&mut self, number: u32) {
        for cell in self.ipc.ptys.cells.list(number) {
            let Ptys { pairs, ends, .. } = &self.ipc.ptys;
            let view = pairs.get(&number).zip(ends.get(&cell)).map_or(View::HUNG_UP, |(pair, end)| pair.view(end.1));
            self.show_in_cell(cell, view);
        }
    }

    /// The last holder of `cell` has let go.
    pub(super) fn close_pty_end(&mut self, cell: CellId) {
        let ptys = &mut self.ipc.ptys;
        let Some((number, side)) = ptys.ends.remove(&cell) else { return };
        ptys.cells.remove(number, cell);
        if side == Side::Master {
            ptys.pairs.remove(&number);
            self.hang_up(terminal_id(number));
        } else if let Some(pair) = ptys.pairs.get_mut(&number) {
            pair.is_deserted = ptys.cells.list(number).len() == 1;
        }
        self.show_pty(number);
    }
}
