package emulator

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"
	"golang.org/x/sys/cpu"
)

//go:embed src
var ownSources embed.FS

const libraryName = "libcuda-emulator.so"

var (
	commonFlags = []string{"-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fcf-protection=none"}
	coreFlags   = []string{"-Wall", "-Werror", "-Wno-psabi", "-pthread"}
	// Without contraction, copies of one expression round alike, wherever g++ inlines them.
	// Without start files, nothing but the kernels' shared variables lies in .bss.
	kernelFlags = []string{"-ffp-contract=off", "-fno-math-errno", "-fno-exceptions", "-fno-gnu-unique", "-nostartfiles",
		"-Wl,-Bsymbolic", "-w"}
	checkingFlags = []string{"-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"}
	// At -Og, g++ neither splits an access nor copies a branch. traffic.h stands in for the sanitizer's library.
	countingFlags = []string{"-Og", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-nodefaultlibs",
		"-Wl,--no-as-needed", "-lm", "-lc"}
)

// BuildFrom is Build with the .cu files of another folder. A file that does not
// compile is no error here: launching one of its kernels fails, with g++'s message.
func BuildFrom(dir string) (path string, err error) { return buildWith(dir, checkingFlags) }

// BuildCountingFrom is BuildFrom for kernels whose accesses are counted, as UseCounting describes.
func BuildCountingFrom(dir string) (path string, err error) { return buildWith(dir, countingFlags) }

func buildWith(dir string, instrumentation []string) (string, error) {
	b, err := newBuilder()
	if err != nil {
		return "", err
	}
	sources, err := filepath.Glob(filepath.Join(dir, "*.cu"))
	if err != nil || len(sources) == 0 {
		return "", errors.Join(fmt.Errorf("no CUDA sources in %s", dir), err)
	}
	parts := make([]part, 1+len(sources))
	errs := make([]error, len(parts))
	var jobs sync.WaitGroup
	turns := make(chan struct{}, runtime.GOMAXPROCS(0))
	for i := range parts {
		jobs.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			if i == 0 {
				parts[i], errs[i] = b.core()
			} else {
				parts[i] = b.module(sources[i-1], slices.Concat(kernelFlags, instrumentation))
			}
		})
	}
	jobs.Wait()
	if err := errors.Join(errs...); err != nil {
		return "", err
	}
	return b.assemble(parts)
}

type builder struct {
	cache   string
	version []byte // of g++
	flags   []string
	sources string // the emulator's own, unpacked
}

// part is a file of the finished emulator: a compiled one from the cache, or the log of a failure.
type part struct {
	name, cached, log string
}

func newBuilder() (*builder, error) {
	version, err := exec.Command("g++", "--version").Output()
	if err != nil || runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return nil, errors.Join(ErrUnavailable, err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	b := &builder{cache: filepath.Join(cache, "hone-emulator"), version: version, flags: commonFlags}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		b.flags = append(slices.Clone(b.flags), "-mavx2", "-mfma")
	}
	if err := os.MkdirAll(b.cache, 0o755); err != nil {
		return nil, err
	}
	var contents [][]byte
	names, _ := fs.Glob(ownSources, "src/*")
	for _, name := range names {
		content, _ := ownSources.ReadFile(name) // embedded
		contents = append(contents, content)
	}
	b.sources, err = b.cached("sources", contents, func(path string) error { return os.CopyFS(path, ownSources) })
	b.sources = filepath.Join(b.sources, "src")
	return b, err
}

// cached returns the path of what create makes from those inputs, and calls it
// only if the cache lacks that. Processes that want the same thing take turns.
func (b *builder) cached(name string, inputs any, create func(path string) error) (string, error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", b.version, b.flags, inputs))
	path := filepath.Join(b.cache, fmt.Sprintf("%x-%s", sum[:12], name))
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.RemoveAll(path + ".new"); err != nil {
		return "", err
	}
	if err := create(path + ".new"); err != nil {
		return "", err
	}
	return path, os.Rename(path+".new", path)
}

func (b *builder) compile(dir string, input []byte, args ...[]string) ([]byte, error) {
	var output, log bytes.Buffer
	cmd := exec.Command("g++", slices.Concat(b.flags, slices.Concat(args...))...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, bytes.NewReader(input), &output, &log
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("g++: %w\n%s", err, &log)
	}
	return output.Bytes(), nil
}

func (b *builder) core() (part, error) {
	path, err := b.cached(libraryName, append([]string{b.sources}, coreFlags...), func(path string) error {
		files, _ := filepath.Glob(filepath.Join(b.sources, "*.cc"))
		// As one unit, the standard library's headers are read once.
		unit := `#include "` + strings.Join(files, "\"\n#include \"") + "\"\n"
		_, err := b.compile(b.sources, []byte(unit), coreFlags, []string{"-o", path, "-xc++", "-", "-ldl"})
		return err
	})
	return part{name: libraryName, cached: path}, err
}

func (b *builder) module(source string, flags []string) part {
	name := strings.TrimSuffix(filepath.Base(source), ".cu")
	path, err := b.compileModule(source, name+".so", flags)
	if err != nil {
		return part{name: name + ".log", log: err.Error()}
	}
	return part{name: name + ".so", cached: path}
}

// compileModule keys the cache by the preprocessed text, which covers the headers exactly.
func (b *builder) compileModule(source, name string, flags []string) (string, error) {
	text, err := b.compile(filepath.Dir(source), nil, flags,
		[]string{"-E", "-nostdinc", "-include", filepath.Join(b.sources, "device.h"), "-xc++", filepath.Base(source)})
	if err != nil {
		return "", err
	}
	text = append(text, entryTable(text)...)
	// Line markers name the folder of device.h, which changes with the core too.
	key := append([]string{strings.ReplaceAll(string(text), b.sources, "")}, flags...)
	return b.cached(name, key, func(path string) error {
		_, err := b.compile(filepath.Dir(source), text, flags, []string{"-o", path, "-xc++-cpp-output", "-"})
		return err
	})
}

// entryPattern finds what device.h makes of __launch_bounds__, and the name after it.
var entryPattern = regexp.MustCompile(`__attribute__\(\(nothrow\)\)(?:\s|#.*\n)*(\w+)`)

func entryTable(preprocessed []byte) string {
	var table strings.Builder
	table.WriteString("static const emulator::Entry emulator_entries[] = {\n")
	for _, match := range entryPattern.FindAllSubmatch(preprocessed, -1) {
		fmt.Fprintf(&table, "{%[1]q, emulator::Launcher<%[1]s>::run, emulator::Launcher<%[1]s>::sizes},\n", match[1])
	}
	table.WriteString(`{}};
extern "C" __attribute__((visibility("default"))) const emulator::Module emulator_module =
    {&emulator::context, emulator_entries, __bss_start, _end};
`)
	return table.String()
}

// assemble puts the parts in one folder, where the core finds the others beside itself.
func (b *builder) assemble(parts []part) (string, error) {
	dir, err := b.cached("driver", parts, func(dir string) error {
		errs := []error{os.Mkdir(dir, 0o755)}
		for _, p := range parts {
			errs = append(errs, p.place(filepath.Join(dir, p.name)))
		}
		return errors.Join(errs...)
	})
	return filepath.Join(dir, libraryName), err
}

// place copies a library: to the loader a link is the same one, and would share its state.
func (p part) place(path string) error {
	if p.cached == "" {
		return os.WriteFile(path, []byte(p.log), 0o644)
	}
	content, err := os.ReadFile(p.cached)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o755)
}
