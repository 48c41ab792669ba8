// Package crosscheck tests package driver against gorgonia.org/cu, a client of the CUDA driver that
// others wrote. That one needs cgo and cuda.h, so these tests are a module of their own.
// .ci/check-cu runs them on the emulator, and on a GPU where there is one.
package crosscheck
