// Path builds the emulator, and prints the value of HONE_CUDA_DRIVER that makes hone use it.
package main

import (
	"fmt"
	"os"

	"hone/internal/testkit/emulator"
)

func main() {
	path, err := emulator.Build()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(path)
}
