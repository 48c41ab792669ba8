package nccl

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"hone/internal/testkit/emulator"
	"hone/kernels/cuda/driver"
	"hone/kernels/cuda/locate"
	"hone/kernels/cuda/toolkit"
)

func TestTheRealLibraryLoads(t *testing.T) {
	l, err := Open(emulator.Tool(t, toolkit.NCCL))
	require.NoError(t, err)
	require.Equal(t, "2.22.3", l.Version)
	var state int32
	require.ErrorContains(t, l.check("poll", l.getAsyncError(0, &state)), "invalid argument")
}

// widths gives a function's sizes, the result's first. A pointer to a number or a config counts as 1000 plus its target.
const widths = `
template <class T> constexpr size_t width() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (std::is_same_v<Target, ncclConfig_t> || std::is_same_v<Target, emulator::NcclConfig> ||
                std::is_same_v<Target, ncclUniqueId> || std::is_same_v<Target, emulator::NcclId>) {
    return std::is_pointer_v<T> ? 1000 + sizeof(Target) : sizeof(T);
  } else if constexpr (std::is_pointer_v<T> && std::is_scalar_v<Target> && !std::is_same_v<Target, const char>) {
    return 1000 + sizeof(Target);
  } else {
    return sizeof(T);
  }
}
template <size_t... W, class R, class... A> constexpr bool has_widths(R (*)(A...)) {
  return std::is_same_v<std::index_sequence<W...>, std::index_sequence<width<R>(), width<A>()...>>;
}
constexpr ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
`

func width(t reflect.Type) uintptr {
	switch t.Kind() {
	case reflect.Pointer:
		return 1000 + t.Elem().Size()
	case reflect.String:
		return unsafe.Sizeof(uintptr(0))
	}
	return t.Size()
}

// The binding and the stand-in are each held to NVIDIA's header, so that they cannot share a mistake.
func TestBindingAndStandInAgreeWithTheHeader(t *testing.T) {
	emulator.Use(t) // for g++
	header := emulator.Tool(t, toolkit.NCCLHeader)
	var rename, restore, claims strings.Builder
	claim := func(format string, args ...any) { fmt.Fprintf(&claims, "static_assert("+format+");\n", args...) }
	for symbol, function := range new(Library).symbols() {
		fmt.Fprintf(&rename, "#define %[1]s emulated_%[1]s\n", symbol)
		fmt.Fprintf(&restore, "#undef %s\n", symbol)
		signature := reflect.TypeOf(function).Elem()
		list := fmt.Sprint(width(signature.Out(0)))
		for parameter := range signature.Ins() {
			list += fmt.Sprint(", ", width(parameter))
		}
		claim("has_widths<%s>(%s) && has_widths<%[1]s>(emulator::emulated_%[2]s)", list, symbol)
	}
	for name, value := range map[string]any{
		"ncclSuccess": success, "ncclInProgress": inProgress, "ncclUint8": typeUint8, "ncclFloat32": typeF32, "ncclSum": opSum,
		"initial.magic": configMagic, "initial.splitShare": undefined, "NCCL_VERSION(2, 18, 1)": oldest,
	} {
		claim("%s == %d", name, value)
	}
	for name, own := range map[string]string{
		"ncclSuccess": "nccl_success", "ncclUnhandledCudaError": "nccl_cuda_error", "ncclSystemError": "nccl_system_error",
		"ncclInvalidArgument": "nccl_invalid_argument", "ncclInvalidUsage": "nccl_invalid_usage", "ncclRemoteError": "nccl_remote_error",
		"ncclInProgress": "nccl_in_progress", "ncclUint8": "NCCL_UINT8", "ncclFloat32": "NCCL_FLOAT32", "ncclSum": "NCCL_SUM",
	} {
		claim("int(%s) == emulator::%s", name, own)
	}
	for i, names := range [][2]string{
		{"size", "size"}, {"magic", "magic"}, {"version", "version"}, {"blocking", "blocking"}, {"cgaClusterSize", "cluster_size"},
		{"minCTAs", "min_ctas"}, {"maxCTAs", "max_ctas"}, {"netName", "net_name"}, {"splitShare", "split_share"},
	} {
		claim("offsetof(ncclConfig_t, %s) == %d && offsetof(emulator::NcclConfig, %s) == %[2]d", names[0], reflect.TypeFor[config]().Field(i).Offset, names[1])
	}
	// Of the toolkit's headers, nccl.h needs only the type of a stream.
	include := t.TempDir()
	for _, name := range []string{"cuda_runtime.h", "cuda_fp16.h"} {
		require.NoError(t, os.WriteFile(filepath.Join(include, name), []byte("typedef struct CUstream_st* cudaStream_t;\n"), 0o600))
	}
	compile := exec.Command("g++", "-std=c++17", "-fsyntax-only", "-I", include,
		"-I", filepath.Join("..", "..", "..", "internal", "testkit", "emulator", "src"), "-xc++", "-")
	compile.Stdin = strings.NewReader(fmt.Sprintf("%s#include \"driver.cc\"\n#include \"libnccl.cc\"\n%s#include %q\n%s%s",
		&rename, &restore, header, widths, &claims))
	output, err := compile.CombinedOutput()
	require.NoError(t, err, string(output))
}

// onEachRank joins that many emulated GPUs, and leaves once act has returned on all.
func onEachRank(t *testing.T, count int, act func(*Comm) error) {
	emulator.UseNCCL(t, count)
	emulator.TakeNCCLCounts(t)
	gpus, err := driver.Load(os.Getenv(emulator.DriverVariable))
	require.NoError(t, err)
	_, err = gpus.Init()
	require.NoError(t, err)
	l, err := Open(os.Getenv(Variable))
	require.NoError(t, err)
	id, err := l.NewID()
	require.NoError(t, err)

	comms := make([]*Comm, count)
	for _, stage := range []func(rank int) error{
		func(rank int) error {
			device, err := gpus.Device(rank)
			if err == nil {
				comms[rank], err = l.Join(t.Context(), device, id, rank, count)
			}
			return err
		},
		func(rank int) error { return act(comms[rank]) },
		func(rank int) error { return comms[rank].Close() },
	} {
		var all errgroup.Group
		for rank := range count {
			all.Go(func() error { return stage(rank) })
		}
		require.NoError(t, all.Wait())
	}
}

func TestALongMessageReachesTheRanksThatWantIt(t *testing.T) {
	messages := [][]byte{make([]byte, 2*bufferBytes+5), nil, make([]byte, 2*bufferBytes+5)}
	for i := range messages[2] {
		messages[2][i] = byte(i % 251)
	}
	onEachRank(t, 3, func(c *Comm) error { return c.Pass(t.Context(), messages[c.rank], len(messages[2]), 2) })
	require.True(t, bytes.Equal(messages[2], messages[0]))
	require.Equal(t, emulator.NCCLCounts{}, emulator.TakeNCCLCounts(t))
}

func TestASumThatNoOtherRankJoinsEndsThoughTheDriverIsLocked(t *testing.T) {
	emulator.Use(t)
	emulator.SetFault(t, emulator.LockedDriver)
	var err error
	onEachRank(t, 2, func(c *Comm) error {
		if c.rank == 0 {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			err = c.Sum(ctx, c.buffer, 1)
		}
		return nil
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	counts := emulator.TakeNCCLCounts(t)
	require.Equal(t, [2]int{1, 0}, [2]int{counts.Aborts, counts.Communicators})
}

func TestAMissingLibraryIsNotABrokenOne(t *testing.T) {
	library, err := locate.First([]string{"libnccl-missing.so"}, Open)
	require.NoError(t, err)
	require.Nil(t, library)
}
