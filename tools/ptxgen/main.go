// Command ptxgen compiles the CUDA sources to the PTX that the binary embeds. It takes
// the names of the files to compile, such as "attention", or else compiles all.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"hone/kernels/cuda/toolkit"
)

func main() {
	_, here, _, _ := runtime.Caller(0)
	out := filepath.Join(filepath.Dir(here), "..", "..", "kernels", "cuda", "ptx")
	if err := generate(out, filepath.Join(out, "..", "src"), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func generate(out, src string, names []string) error {
	if len(names) == 0 {
		names = toolkit.Names(src, ".cu")
		for _, name := range toolkit.Names(out, ".ptx") {
			if !slices.Contains(names, name) {
				if err := os.Remove(filepath.Join(out, name+".ptx")); err != nil {
					return err
				}
			}
		}
	}
	compiler, err := toolkit.OpenCompiler()
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range names {
		errs = append(errs, compile(compiler, out, src, strings.TrimSuffix(filepath.Base(name), ".cu")))
	}
	return errors.Join(errs...)
}

func compile(compiler *toolkit.Compiler, out, src, name string) error {
	source, err := toolkit.ReadSource(src, name)
	if err != nil {
		return err
	}
	text, err := compiler.Compile(source)
	if err != nil {
		return err
	}
	path := filepath.Join(out, name+".ptx")
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
