package tool

import (
	"cmp"
	"context"
	"strings"

	"hone/internal/sandbox"
	"hone/internal/usage"
)

// pythonRunner runs the code on stdin. Like a notebook it prints a last expression, since models expect that.
const pythonRunner = `
import ast, linecache, sys, traceback
source, scope = sys.stdin.read(), {"__name__": "__main__"}
linecache.cache["<code>"] = (len(source), None, source.splitlines(True), "<code>")
try:
    tree = compile(source, "<code>", "exec", ast.PyCF_ONLY_AST)
    last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], ast.Expr) else []
    exec(compile(tree, "<code>", "exec"), scope)
    if last:
        exec(compile(ast.Interactive(last), "<code>", "single"), scope)
except Exception as error:
    traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    sys.exit(1)
`

// addCode adds python or shell. The code goes in by stdin, which has no limit on length.
func (set *Set) addCode(ctx context.Context, spec Spec) error {
	command := sandbox.Command{
		Argv: sandbox.Shell, Mounts: spec.Mounts, Timeout: spec.timeout(0), Processes: spec.Processes,
		Memory: int64(spec.MemoryMB) << 20, Disk: int64(spec.DiskMB) << 20, MaxOutput: cmp.Or(spec.MaxOutput, defaultMaxOutput),
	}
	parameter, description := "command", "Run a bash command and return its output. Files last between calls. There is no network."
	if spec.Kind == "python" {
		command.Argv = []string{cmp.Or(spec.Interpreter, "python3"), "-c", pythonRunner}
		parameter, description = "code", "Run Python code and return what it prints. Files last between calls, variables do not. There is no network."
	}
	if err := sandbox.Check(); err != nil {
		return err
	}
	trial := command
	trial.Timeout = defaultTimeout
	if result, err := sandbox.Run(ctx, trial); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return usage.Errorf("%v; each of mounts must exist, and where hone is root, be readable by every user", err)
	} else if result.ExitCode != 0 {
		return usage.Errorf("%s does not start in the sandbox, which sees only /usr and mounts: %s", command.Argv[0], result.Text())
	}
	// Room is left for the notes on what was cut and how the command ended.
	command.MaxOutput = max(command.MaxOutput-100, command.MaxOutput/2, 1)
	return set.addText(spec, description, parameter, func(ctx context.Context, s *Session, code string) (_ string, err error) {
		if strings.TrimSpace(code) == "" {
			return mistake("the %s is empty", parameter)
		}
		if s.workspace == nil {
			if s.workspace, err = sandbox.NewWorkspace(); err != nil {
				return "", err
			}
		}
		c := command
		c.Stdin = code
		result, err := s.workspace.Run(ctx, c)
		return result.Text(), err
	})
}
