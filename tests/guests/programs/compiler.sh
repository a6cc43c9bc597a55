# A parallel build with the system's compiler, whose products then run.

for name in one two three; do
    echo "int $name(void) { return sizeof \"$name\"; }" >"$name.c"
done
cat >main.c <<'SOURCE'
#include <stdio.h>
int one(void), two(void), three(void);
int main(void) { printf("%d\n", one() + two() + three()); }
SOURCE
echo 'main: main.o one.o two.o three.o' >Makefile
make --silent --jobs=3
./main
make --question && echo "up to date"
musl-gcc -static ./*.c -o static
./static
