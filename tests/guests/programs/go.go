// Go makes its own system calls, on tiny stacks, and preempts goroutines with signals.
package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	go func() {
		for {
		}
	}()

	var group sync.WaitGroup
	for i := 0; i < 200; i++ {
		group.Add(1)
		go func(name string) {
			defer group.Done()
			file := must(os.Create(name))
			defer file.Close()
			time.Sleep(time.Millisecond)
			must(file.WriteString(name))
		}(fmt.Sprint(i))
	}
	group.Wait()
	runtime.GC()
	fmt.Println(len(must(os.ReadDir("."))), string(must(os.ReadFile("199"))))

	reader, writer, _ := os.Pipe()
	go func() {
		must(writer.Write(make([]byte, 1<<20)))
		writer.Close()
	}()
	fmt.Println(must(io.Copy(io.Discard, reader)))

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	syscall.Kill(os.Getpid(), syscall.SIGUSR1)
	fmt.Println(<-signals)

	defer func() { fmt.Println(recover()) }()
	var missing *int
	fmt.Println(*missing)
}
