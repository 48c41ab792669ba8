// Package nccl binds the part of NCCL that hone uses. It opens the library at run time.
package nccl

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/ebitengine/purego"

	"hone/kernels/cuda/locate"
)

// Variable is the environment variable with which a user names the library, or with 0 turns it off.
const Variable = "HONE_NCCL"

// Constants of nccl.h.
const (
	success    = 0
	inProgress = 7

	typeUint8 = 1
	typeF32   = 7
	opSum     = 0

	configMagic = 0xcafebeef
	undefined   = math.MinInt32
	// oldest is the version whose config this package lays out. Newer ones give the later fields their defaults.
	oldest = 21801
)

// ID is ncclUniqueId, by which the ranks find each other.
type ID struct{ Bytes [128]byte }

// config is ncclConfig_t.
type config struct {
	size                                    uintptr
	magic, version                          uint32
	blocking, clusterSize, minCTAs, maxCTAs int32
	netName                                 uintptr
	splitShare, padding                     int32
}

// nonblocking is the only kind of communicator that can be aborted at any moment.
func nonblocking() *config {
	return &config{
		size: unsafe.Sizeof(config{}), magic: configMagic, version: oldest, blocking: 0, netName: 0,
		clusterSize: undefined, minCTAs: undefined, maxCTAs: undefined, splitShare: undefined, padding: undefined,
	}
}

// Library is a loaded NCCL.
type Library struct {
	Version string // such as "2.27.3"

	getVersion     func(version *int32) int32
	getErrorString func(result int32) string
	getLastError   func(comm uintptr) string
	getUniqueID    func(id *ID) int32
	initRank       func(comm *uintptr, ranks int32, id ID, rank int32, c *config) int32
	getAsyncError  func(comm uintptr, state *int32) int32
	finalize       func(comm uintptr) int32
	destroy        func(comm uintptr) int32
	abort          func(comm uintptr) int32
	allReduce      func(in, out, count uint64, element, op int32, comm, stream uintptr) int32
	broadcast      func(in, out, count uint64, element, root int32, comm, stream uintptr) int32
	allGather      func(in, out, count uint64, element int32, comm, stream uintptr) int32
}

func (l *Library) symbols() map[string]any {
	return map[string]any{
		"ncclGetVersion": &l.getVersion, "ncclGetErrorString": &l.getErrorString, "ncclGetLastError": &l.getLastError,
		"ncclGetUniqueId": &l.getUniqueID, "ncclCommInitRankConfig": &l.initRank, "ncclCommGetAsyncError": &l.getAsyncError,
		"ncclCommFinalize": &l.finalize, "ncclCommDestroy": &l.destroy, "ncclCommAbort": &l.abort,
		"ncclAllReduce": &l.allReduce, "ncclBroadcast": &l.broadcast, "ncclAllGather": &l.allGather,
	}
}

// ErrAbsent means that no NCCL is installed.
var ErrAbsent = errors.New("NCCL is not installed")

// Find opens the first installed NCCL that is new enough.
func Find() (*Library, error) {
	l, err := locate.First(locate.Library("/", "libnccl.so.2", "nccl"), Open)
	if l == nil && err == nil {
		err = ErrAbsent
	}
	return l, err
}

// Open loads a library by name or path. It stays loaded until the process ends.
func Open(name string) (*Library, error) {
	PrepareProcess()
	handle, err := locate.Open(name)
	if err != nil {
		return nil, err
	}
	l := new(Library)
	for symbol, function := range l.symbols() {
		address, err := purego.Dlsym(handle, symbol)
		if err != nil {
			return nil, fmt.Errorf("%s lacks %s; hone needs NCCL %s or newer", name, symbol, versionText(oldest))
		}
		purego.RegisterFunc(function, address)
	}
	var version int32
	if err := l.check("ncclGetVersion", l.getVersion(&version)); err != nil {
		return nil, err
	}
	if l.Version = versionText(version); version < oldest {
		return nil, fmt.Errorf("%s is NCCL %s, and hone needs %s or newer", name, l.Version, versionText(oldest))
	}
	return l, nil
}

func versionText(v int32) string { return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100) }

func (l *Library) check(what string, result int32) error {
	if result == success || result == inProgress {
		return nil
	}
	text := l.getErrorString(result)
	if detail := l.getLastError(0); detail != "" {
		text += ": " + detail
	}
	return fmt.Errorf("%s: %s (NCCL error %d)", what, text, result)
}

// NewID makes the id of one communicator. The process must stay alive until all have joined.
func (l *Library) NewID() (id ID, err error) {
	err = l.check("ncclGetUniqueId", l.getUniqueID(&id))
	return id, err
}
