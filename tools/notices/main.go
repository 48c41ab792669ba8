// Notices prints the licences of all that hone's binary holds on one architecture.
// It fails on a licence or an embedded file that nobody has reviewed.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/licensecheck"
)

// permitted are the licences that ask no more of a binary than these notices.
var permitted = []string{"0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "CC0-1.0", "GooglePatentsFile", "ISC", "MIT", "MIT-0", "Unlicense"}

// unlinked gives the other licences that a module's files quote, for things that the binary does not hold.
var unlinked = map[string][]string{
	"github.com/modelcontextprotocol/go-sdk": {"CC-BY-4.0"}, // its documentation
	"modernc.org/sqlite":                     {"MPL-2.0"},   // a module in its graph that no package imports
}

// assets describes the files that other modules' packages embed.
var assets = map[string]string{
	"github.com/klippa-app/go-pdfium/internal/pdfium_wasm": "PDFium as WebAssembly, whose licences are at the end of this file",
	"github.com/santhosh-tekuri/jsonschema/v6":             "the JSON Schema metaschemas",
	"google.golang.org/protobuf/internal/editiondefaults":  "the defaults of protobuf's editions",
}

const preface = `hone is under the Apache License 2.0, in LICENSE. So are the files that it embeds: the dashboard, the examples,
the Python workers, and the PTX that NVIDIA's compiler made from its kernels. No NVIDIA library is included.
The binary also holds the work below, under these terms.
`

const pdfiumCredits = `This software is based in part on the work of the FreeType Team (https://freetype.org), and of the Independent JPEG Group.
These are the licences that pypdfium2 publishes for its builds of PDFium. They may cover parts that this build leaves out.
`

var (
	noticeName = regexp.MustCompile(`^(LICEN[CS]E|UNLICENSE|COPYING|COPYRIGHT|NOTICE|PATENTS)|-LICENSE$`)
	// termsName is a file that states the terms of its folder.
	termsName = regexp.MustCompile(`^(LICEN[CS]E|UNLICENSE|COPYING)(\.txt|\.md)?$`)
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: notices ARCHITECTURE PDFIUM_LICENCES")
		os.Exit(2)
	}
	text, err := notices(".", os.Args[1], os.Args[2])
	if err == nil {
		_, err = io.WriteString(os.Stdout, text)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "notices:", err)
		os.Exit(1)
	}
}

// A component is a section of the notices.
type component struct {
	name, version, dir string
	note               string
	files              []string // relative to dir
}

func notices(program, architecture, pdfiumLicences string) (string, error) {
	components, err := linked(program, architecture)
	if err != nil {
		return "", err
	}
	for _, c := range components {
		if err := c.check(); err != nil {
			return "", err
		}
	}
	pdfium := component{name: "PDFium", version: "and the libraries in it", dir: pdfiumLicences, note: pdfiumCredits}
	if pdfium.add(pdfiumLicences, regexp.MustCompile(`^\w`)); len(pdfium.files) == 0 {
		return "", fmt.Errorf("%s holds no licences; run .ci/install-pdfium-licences", pdfiumLicences)
	}
	var out strings.Builder
	out.WriteString(preface)
	for _, c := range append(components, &pdfium) {
		fmt.Fprintf(&out, "\n%s\n%s %s\n%s", strings.Repeat("=", 80), c.name, c.version, c.note)
		for _, name := range c.files {
			text, err := os.ReadFile(filepath.Join(c.dir, name))
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&out, "\n--- %s ---\n\n%s\n", name, bytes.TrimRight(text, "\r\n"))
		}
	}
	return out.String(), nil
}

// linked returns Go itself, and the other modules that the program imports packages from.
func linked(program, architecture string) ([]*component, error) {
	toolchain, err := goCommand(program, architecture, "env", "GOVERSION", "GOROOT")
	if err != nil {
		return nil, err
	}
	version, root, _ := strings.Cut(strings.TrimSpace(toolchain.String()), "\n")
	modules := map[string]*component{"": {name: "Go", version: version, dir: root}}
	modules[""].add(root, noticeName)

	list, err := goCommand(program, architecture, "list", "-deps", "-json=ImportPath,Dir,Module,EmbedFiles", ".")
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(list); decoder.More(); {
		var p struct {
			ImportPath, Dir string
			EmbedFiles      []string
			Module          *struct {
				Path, Version, Dir string
				Main               bool
			}
		}
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		m := p.Module
		if m == nil || m.Main {
			continue
		}
		c := cmp.Or(modules[m.Path], &component{name: m.Path, version: m.Version, dir: m.Dir})
		modules[m.Path] = c
		c.add(filepath.Join(m.Dir, "THIRD_PARTY_LICENSES"), noticeName)
		for dir := p.Dir; strings.HasPrefix(dir, m.Dir); dir = filepath.Dir(dir) {
			c.add(dir, noticeName)
		}
		if len(p.EmbedFiles) == 0 {
			continue
		} else if assets[p.ImportPath] == "" {
			return nil, fmt.Errorf("%s embeds %s; check its terms, and describe it in assets in tools/notices", p.ImportPath, p.EmbedFiles[0])
		}
		c.note += "It embeds " + assets[p.ImportPath] + ".\n"
	}
	return slices.SortedFunc(maps.Values(modules), func(a, b *component) int { return cmp.Compare(a.name, b.name) }), nil
}

func goCommand(dir, architecture string, args ...string) (*bytes.Buffer, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), "GOOS=linux", "GOARCH="+architecture, "CGO_ENABLED=0")
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return &stdout, nil
}

// add takes the files in a folder of the component whose names match.
func (c *component) add(dir string, names *regexp.Regexp) {
	entries, _ := os.ReadDir(dir) // a component with no files is refused later
	for _, entry := range entries {
		name, _ := filepath.Rel(c.dir, filepath.Join(dir, entry.Name()))
		if !entry.IsDir() && names.MatchString(entry.Name()) && !slices.Contains(c.files, name) {
			c.files = append(c.files, name)
		}
	}
	slices.Sort(c.files)
}

// check requires terms at the component's top, that all terms are recognised, and that no file names a licence that is not permitted.
func (c *component) check() error {
	licensed := false
	for _, name := range c.files {
		text, err := os.ReadFile(filepath.Join(c.dir, name))
		if err != nil {
			return err
		}
		matches := licensecheck.Scan(text).Match
		if len(matches) == 0 && termsName.MatchString(filepath.Base(name)) {
			return fmt.Errorf("%s: %s is no licence that is recognised", c.name, name)
		}
		for _, match := range matches {
			if !slices.Contains(permitted, match.ID) && !slices.Contains(unlinked[c.name], match.ID) {
				return fmt.Errorf("%s: %s has the licence %s, which is not among those permitted in tools/notices", c.name, name, match.ID)
			}
		}
		licensed = licensed || termsName.MatchString(name)
	}
	if !licensed {
		return fmt.Errorf("%s has no licence in %s", c.name, c.dir)
	}
	return nil
}
