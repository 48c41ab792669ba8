// Package ptx holds the compiled kernels, one module for each file in ../src, and
// reads the signatures of their entries.
package ptx

import (
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

//go:generate go run hone/tools/ptxgen

//go:embed *.ptx
var files embed.FS

// Module is the PTX of one source file.
type Module struct {
	Name    string // without an extension
	Text    string
	Entries []Entry
}

// Entry is a kernel's signature.
type Entry struct {
	Name    string
	Params  []Param
	Threads int // its launch bounds
}

// Kind is as much of a parameter's type as PTX keeps.
type Kind string

// The kinds of parameter. A pointer is an Integer of 8 bytes.
const (
	Integer Kind = "integer"
	Float   Kind = "float"
	Struct  Kind = "struct"
)

// Param is a parameter of a kernel.
type Param struct {
	Kind Kind
	Size int
}

func (p Param) String() string { return fmt.Sprintf("%d-byte %s", p.Size, p.Kind) }

// Modules returns the embedded modules.
func Modules() ([]Module, error) {
	list, err := files.ReadDir(".")
	if err != nil {
		return nil, err
	}
	var modules []Module
	for _, file := range list {
		text, err := files.ReadFile(file.Name())
		if err != nil {
			return nil, err
		}
		m := Module{Name: strings.TrimSuffix(file.Name(), ".ptx"), Text: string(text)}
		if m.Entries, err = parse(m.Text); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		modules = append(modules, m)
	}
	return modules, nil
}

var (
	entryPattern  = regexp.MustCompile(`^(\w+)\(([^)]*)\)\s*\.maxntid (\d+), 1, 1\s`)
	scalarPattern = regexp.MustCompile(`^\.param \.([usbf])(8|16|32|64) \w+$`)
	structPattern = regexp.MustCompile(`^\.param \.align \d+ \.b8 \w+\[(\d+)\]$`)
)

func parse(text string) ([]Entry, error) {
	var entries []Entry
	for _, rest := range strings.Split(text, ".entry ")[1:] {
		header, _, _ := strings.Cut(rest, "{")
		match := entryPattern.FindStringSubmatch(header)
		if match == nil {
			return nil, fmt.Errorf("an entry is not declared with KERNEL: %s", header)
		}
		entry := Entry{Name: match[1], Threads: number(match[3])}
		for line := range strings.Lines(strings.TrimSpace(match[2])) {
			param, err := parseParam(strings.Trim(line, ", \t\r\n"))
			if err != nil {
				return nil, err
			}
			entry.Params = append(entry.Params, param)
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func parseParam(line string) (Param, error) {
	if match := structPattern.FindStringSubmatch(line); match != nil {
		return Param{Struct, number(match[1])}, nil
	}
	match := scalarPattern.FindStringSubmatch(line)
	switch {
	case match == nil:
		return Param{}, fmt.Errorf("unknown form of parameter: %s", line)
	case match[1] == "f":
		return Param{Float, number(match[2]) / 8}, nil
	default:
		return Param{Integer, number(match[2]) / 8}, nil
	}
}

// number reads digits that a pattern has matched.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
