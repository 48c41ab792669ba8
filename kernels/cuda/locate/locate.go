// Package locate finds and loads NVIDIA's libraries.
package locate

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// Library lists the name for the loader to look up, and then the files of that name that the toolkit,
// conda or pip has installed under root. wheel is the library's folder in pip's "nvidia" package.
func Library(root, file, wheel string) []string {
	names := []string{file}
	for _, folder := range folders(root, wheel) {
		paths, _ := filepath.Glob(filepath.Join(folder, file)) // a bad pattern finds nothing
		for _, path := range slices.Backward(paths) {
			if !slices.Contains(names, path) {
				names = append(names, path)
			}
		}
	}
	return names
}

func folders(root, wheel string) (patterns []string) {
	add := func(prefix string, below ...string) {
		if !filepath.IsAbs(prefix) { // code is never loaded from the working folder
			return
		}
		for _, folder := range below {
			patterns = append(patterns, filepath.Join(prefix, folder))
		}
	}
	add(os.Getenv("CUDA_HOME"), "lib64", "lib")
	add(os.Getenv("CUDA_PATH"), "lib64", "lib")
	add(os.Getenv("CONDA_PREFIX"), "lib")
	add(root, "usr/local/cuda/lib64", "usr/local/cuda-*/lib64", "opt/cuda/lib64")
	python, _ := exec.LookPath("python3") // without one, its prefix is not absolute
	for _, prefix := range []string{
		os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), filepath.Dir(filepath.Dir(python)),
		filepath.Join(os.Getenv("HOME"), ".local"), filepath.Join(root, "usr/local"), filepath.Join(root, "usr"),
	} {
		add(prefix, "lib/python3*/*-packages/nvidia/cu13/lib", "lib/python3*/*-packages/nvidia/"+wheel+"/lib")
	}
	return patterns
}
