package harbor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"hone/internal/sandbox"
	"hone/internal/textfile"
)

// layout is what a Dockerfile that installs nothing comes to. The host's own programs stand in for its image.
type layout struct {
	workdir string
	folders []string
	copies  []copied
	env     []string
}

// copied is a file or folder of the task, and its place in the image.
type copied struct{ source, target string }

// targets returns the place, and those of a folder's entries.
func (c copied) targets() []string {
	names := []string{c.target}
	entries, _ := os.ReadDir(c.source) // a file has none
	for _, entry := range entries {
		names = append(names, path.Join(c.target, entry.Name()))
	}
	return names
}

var (
	stockImage = regexp.MustCompile(`^(docker\.io/)?(library/)?(ubuntu|debian|python)([:@]\S*)?$`)
	downloads  = regexp.MustCompile(`(?m)^[^#\n]*?\b((apt(-get)?|apk|pip3?|npm|uv|conda|cargo) +(-\S+ +)*(install|add|update|sync)|uvx|npx|curl|wget|git clone)\b`)
	// beyondSandbox finds a system folder, which is read-only there, or a server, which would end with the command that starts it.
	beyondSandbox = regexp.MustCompile(`(?:^|[^\w/.~])(/etc/|/usr/local/|localhost|127\.0\.0\.1)`)
	comments      = regexp.MustCompile(`(?m)^[ \t]*#.*\n?`)
	continuation  = regexp.MustCompile(`\\[ \t]*\n`)
)

// imageFolders are the writable ones that the stock images have, and /app, which tasks take for granted.
var imageFolders = []string{"/app", "/home", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/var/log", "/var/tmp"}

// plan decides where the task runs.
func (t *task) plan() (err error) {
	read := func(required bool, name string) string {
		if !required && !exists(t.dir, name) {
			return ""
		}
		text, readErr := textfile.Read(filepath.Join(t.dir, name))
		err = errors.Join(err, readErr)
		return string(text)
	}
	verifier, solution := read(true, "tests/test.sh"), read(false, "solution/solve.sh")
	t.dockerfile = continuation.ReplaceAllString(comments.ReplaceAllString(read(false, "environment/Dockerfile"), ""), " ")
	if e := &t.Environment; e.DockerImage == "" && t.dockerfile == "" {
		e.Workdir = cmp.Or(e.Workdir, "/app")
	}
	t.needsContainer, t.wantsContainer = t.planSandbox(verifier), t.doubt(solution)
	return err
}

// planSandbox fills in the layout, or says why the task needs a container.
func (t *task) planSandbox(verifier string) (needsContainer string) {
	e, l := &t.Environment, &t.layout
	context := filepath.Join(t.dir, "environment")
	switch {
	case e.DockerImage != "" && (!stockImage.MatchString(e.DockerImage) || t.dockerfile != ""):
		return "it names the image " + e.DockerImage
	case e.NetworkMode == public && t.Agent.NetworkMode == public:
		return "it asks for the network"
	case t.Agent.User != nil || t.Verifier.User != nil:
		return "it names a user"
	case downloads.MatchString(verifier):
		return fmt.Sprintf("its verifier runs %q", downloads.FindStringSubmatch(verifier)[1])
	case exists(context, ".dockerignore"):
		return "it has a .dockerignore"
	}
	l.workdir, l.folders = "/", slices.Clone(imageFolders)
	stages := 0
	for line := range strings.Lines(t.dockerfile) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if strings.EqualFold(words[0], "FROM") {
			stages++
		}
		if stages > 1 || !l.follow(context, strings.ToUpper(words[0]), words[1:]) {
			return fmt.Sprintf("its Dockerfile has %.60q", strings.Join(words, " "))
		}
	}
	workdir := cmp.Or(e.Workdir, l.workdir)
	written := append(slices.Clone(l.folders), workdir)
	for _, c := range l.copies {
		written = append(written, c.targets()...)
	}
	if t.uploads() {
		written = append(written, copied{context, workdir}.targets()...)
	}
	if i := slices.IndexFunc(written, func(name string) bool { return !sandbox.CanWrite(name) }); i >= 0 {
		return "it writes to " + written[i]
	}
	e.Workdir = workdir
	return ""
}

// uploads reports whether environment/ goes into the working folder as it is, for want of a Dockerfile that places its files.
func (t *task) uploads() bool { return t.dockerfile == "" && exists(t.dir, "environment") }

// doubt says why an agent may need more than the sandbox has. Where there is a solution, checkVerifier finds out for certain.
func (t *task) doubt(solution string) string {
	switch {
	case t.Agent.NetworkMode == public || t.Verifier.NetworkMode == public:
		return "it asks for the network"
	case t.Agent.NetworkMode != noNetwork && downloads.MatchString(solution):
		return fmt.Sprintf("its solution runs %q", downloads.FindStringSubmatch(solution)[1])
	case solution == "" && beyondSandbox.MatchString(t.instruction):
		return fmt.Sprintf("it has no solution, and its instruction speaks of %q", beyondSandbox.FindStringSubmatch(t.instruction)[1])
	}
	return ""
}

// follow adds one instruction of a Dockerfile, and reports whether it could. Quoting, variables, patterns and flags are left to Docker.
func (l *layout) follow(context, instruction string, args []string) bool {
	if slices.Contains([]string{"LABEL", "CMD", "EXPOSE", "MAINTAINER"}, instruction) {
		return true
	}
	if len(args) == 0 || strings.ContainsAny(strings.Join(args, ""), "$'\"`\\*?[]{}~<>;&|()#") {
		return false
	}
	switch {
	case instruction == "FROM":
		return stockImage.MatchString(args[0])
	case instruction == "WORKDIR" && len(args) == 1:
		l.workdir = l.resolve(args[0])
		l.folders = append(l.folders, l.workdir)
		return true
	case instruction == "ENV":
		l.env = append(l.env, args...)
		return !slices.ContainsFunc(args, func(arg string) bool {
			name, _, ok := strings.Cut(arg, "=")
			return !ok || !variableName.MatchString(name)
		})
	case instruction == "RUN" && len(args) > 2 && args[0] == "mkdir" && args[1] == "-p":
		for _, folder := range args[2:] {
			l.folders = append(l.folders, l.resolve(folder))
		}
		return true
	case instruction == "COPY" && len(args) > 1:
		return l.copy(context, args[:len(args)-1], args[len(args)-1])
	}
	return false
}

func (l *layout) copy(context string, sources []string, destination string) bool {
	for _, name := range sources {
		c := copied{filepath.Join(context, path.Clean("/"+name)), l.resolve(destination)}
		info, err := os.Stat(c.source)
		if err != nil {
			return false
		}
		if !info.IsDir() && (strings.HasSuffix(destination, "/") || l.isFolder(c.target)) {
			c.target = path.Join(c.target, info.Name())
		}
		l.copies = append(l.copies, c)
	}
	return true
}

// isFolder reports whether the instructions so far have left a folder at name.
func (l *layout) isFolder(name string) bool {
	holds := func(folder, inner string) bool {
		return strings.HasPrefix(inner+"/", strings.TrimSuffix(folder, "/")+"/")
	}
	return slices.ContainsFunc(l.folders, func(folder string) bool { return holds(name, folder) }) ||
		slices.ContainsFunc(l.copies, func(c copied) bool {
			if holds(c.target, name) {
				info, err := os.Stat(filepath.Join(c.source, strings.TrimPrefix(name, c.target)))
				return err == nil && info.IsDir()
			}
			return holds(name, c.target)
		})
}

func (l *layout) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(l.workdir, name)
}
