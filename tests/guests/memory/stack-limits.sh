# A stack with no limit doesn't use up a limit on the address space.
ulimit -s hard -v 900000
env echo started
