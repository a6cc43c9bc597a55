# Perl, with modules in C, signals, and children.

perl -w <<'SCRIPT'
use strict;
use Digest::SHA 'sha1_hex';
use File::Temp 'tempfile';
use POSIX qw(floor strftime);
use Time::HiRes qw(alarm sleep);

print floor(2.5), " ", strftime("%F", gmtime 86400), " ", sha1_hex("x" x 1e6), "\n";
my ($file, $name) = tempfile(UNLINK => 1);
print $file "$_\n" for 1 .. 1000;
close $file;
print -s $name, " ", `tail -n 1 $name`;

eval { local $SIG{ALRM} = sub { die "alarm\n" }; alarm 0.01; sleep 1 while 1 };
print $@;

my $child = open(my $pipe, "-|") // die $!;
if (!$child) { print "from the child\n"; exit 3 }
print <$pipe>;
close $pipe;
print $? >> 8, "\n";
SCRIPT
