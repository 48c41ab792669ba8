package toolkit

import (
	"fmt"
	"path/filepath"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"hone/kernels/cuda/locate"
)

var options = []string{"--gpu-architecture=compute_80", "--std=c++17"}

// Compiler is NVRTC 12.0, whose PTX every driver from 525 on accepts.
type Compiler struct {
	version func(major, minor *int32) int32
	create  func(program *uintptr, source, name string, headers int32, texts, names []*byte) int32
	compile func(program uintptr, count int32, options []*byte) int32
	destroy func(program *uintptr) int32
	log     output
	ptx     output
}

// output is a text that a program holds.
type output struct {
	size func(program uintptr, size *uint64) int32
	get  func(program uintptr, text []byte) int32
}

func (o output) read(program uintptr) string {
	var size uint64
	o.size(program, &size)
	text := make([]byte, size+1)
	o.get(program, text)
	return unix.ByteSliceToString(text)
}

// OpenCompiler loads NVRTC.
func OpenCompiler() (*Compiler, error) {
	path, err := Find(compilerLib)
	if err != nil {
		return nil, err
	}
	// NVRTC opens its companion by name, which fails outside the loader's path unless it is already in.
	if _, err := locate.Open(filepath.Join(filepath.Dir(path), "libnvrtc-builtins.so.12.0")); err != nil {
		return nil, err
	}
	library, err := locate.Open(path)
	if err != nil {
		return nil, err
	}
	var c Compiler
	for name, function := range map[string]any{
		"nvrtcVersion": &c.version, "nvrtcCreateProgram": &c.create,
		"nvrtcCompileProgram": &c.compile, "nvrtcDestroyProgram": &c.destroy,
		"nvrtcGetProgramLogSize": &c.log.size, "nvrtcGetProgramLog": &c.log.get,
		"nvrtcGetPTXSize": &c.ptx.size, "nvrtcGetPTX": &c.ptx.get,
	} {
		purego.RegisterLibFunc(function, library, name)
	}
	var major, minor int32
	if c.version(&major, &minor); major != 12 || minor != 0 {
		return nil, fmt.Errorf("%s is NVRTC %d.%d, not 12.0, and older drivers would refuse its PTX", path, major, minor)
	}
	return &c, nil
}

// Compile returns the source's PTX, headed by its stamp.
func (c *Compiler) Compile(s Source) (string, error) {
	var program uintptr
	if code := c.create(&program, s.texts[0], s.names[0], int32(len(s.names)-1), cStrings(s.texts[1:]), cStrings(s.names[1:])); code != 0 {
		return "", fmt.Errorf("%s: nvrtcCreateProgram returned %d", s.names[0], code)
	}
	defer c.destroy(&program)
	if code := c.compile(program, int32(len(options)), cStrings(options)); code != 0 {
		return "", fmt.Errorf("%s does not compile:\n%s", s.names[0], c.log.read(program))
	}
	return s.Stamp() + "\n" + c.ptx.read(program), nil
}

func cStrings(texts []string) []*byte {
	var pointers []*byte
	for _, text := range texts {
		pointers = append(pointers, &append([]byte(text), 0)[0])
	}
	return pointers
}
