package harbor

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"hone/internal/failure"
	"hone/internal/sandbox"
	"hone/internal/secret"
)

// lead is the reward that Harbor shows as a task's score.
const lead = "reward"

// clearRewards removes any reward that the agent has planted, wherever it has pointed or however it has locked the folder.
const clearRewards = `for folder in /logs /logs/verifier; do
	[ -d $folder ] && [ ! -L $folder ] || { rm -f $folder && mkdir $folder; } && chmod 777 $folder || exit
done
cd /logs/verifier && set -- reward.json reward.txt test-stdout.txt && { rm -rf "$@" || { chmod -fR u+rwx "$@"; rm -rf "$@"; }; }`

// verify runs the task's tests, and returns their rewards and what they printed. Their exit code is not the score.
func (t *trial) verify(ctx context.Context) (map[string]float64, string, error) {
	for _, h := range t.Verifier.Collect { // As in Harbor, a hook may fail.
		if _, err := t.run(ctx, h.Command, h.User, seconds(h.TimeoutSec, time.Minute)); err != nil {
			return nil, "", broken(err)
		}
	}
	prepare := clearRewards
	if !t.imageHasTests {
		prepare = "chmod -fR u+rwx /tests; rm -rf /tests || exit; " + prepare
	}
	if _, err := t.manage(ctx, prepare); err != nil {
		return nil, "", broken(err)
	}
	if err := t.install(ctx, "tests"); err != nil {
		return nil, "", broken(err)
	}
	// Some verifiers parse their own output, which Harbor keeps in this file.
	const script = "/tests/test.sh >/logs/verifier/test-stdout.txt 2>&1"
	result, err := t.run(ctx, exports(t.Verifier.Env)+script, t.Verifier.User, seconds(t.Verifier.TimeoutSec, defaultTimeout))
	if err != nil {
		return nil, "", broken(err)
	}
	printed, _, err := t.read(ctx, "test-stdout.txt")
	if err != nil {
		return nil, "", err
	}
	result.Stdout += printed
	output := result.Text()
	if result.Exceeded == "time" {
		return nil, "", t.failed("verifier_timeout", "its verifier ran past verifier.timeout_sec", output)
	} else if result.Exceeded != "" {
		return nil, "", t.failed("verifier_error", "its verifier met the "+result.Exceeded+" limit", output)
	}
	for _, name := range []string{"reward.json", "reward.txt"} {
		text, found, err := t.read(ctx, name)
		if err != nil {
			return nil, "", err
		} else if !found {
			continue
		}
		if rewards := parseRewards(name, text); len(rewards) > 0 {
			return rewards, output, nil
		}
		return nil, "", t.failed("verifier_error", fmt.Sprintf("%s holds %.100q, which is no reward", name, secret.Hide(text)), output)
	}
	return nil, "", t.failed("verifier_error", "its verifier wrote neither reward.json nor reward.txt in /logs/verifier", output)
}

// read returns one of the verifier's files.
func (t *trial) read(ctx context.Context, name string) (text string, found bool, _ error) {
	result, err := t.box.run(ctx, fmt.Sprintf("[ -f /logs/verifier/%s ] && cat /logs/verifier/%[1]s", name), root, patience)
	return result.Stdout, result.ExitCode == 0, broken(err)
}

// parseRewards returns nothing unless every reward is a finite number or a boolean.
func parseRewards(name, text string) map[string]float64 {
	if name == "reward.txt" {
		x, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return nil
		}
		return map[string]float64{lead: x}
	}
	var values map[string]any
	if json.Unmarshal([]byte(text), &values) != nil {
		return nil
	}
	rewards := map[string]float64{}
	for key, value := range values {
		switch value := value.(type) {
		case float64:
			rewards[key] = value
		case bool:
			rewards[key] = map[bool]float64{true: 1}[value]
		default:
			return nil
		}
	}
	return rewards
}

func anyPositive(rewards map[string]float64) bool {
	if x, ok := rewards[lead]; ok {
		return x > 0
	}
	for _, x := range rewards {
		if x > 0 {
			return true
		}
	}
	return false
}

var missingProgram = regexp.MustCompile(`(?m)^.*(test\.sh: line \d+: \S+: command not found|No module named '?pytest)`)

// checkVerifier tells an earned zero from a verifier that cannot work here: most write 0 after any failure, their own
// included. It runs the task's solution, which must score. Without one it looks for a missing program in a run that no agent has touched.
func (d *Driver) checkVerifier(ctx context.Context, t *task) error {
	t.checking.Lock()
	defer t.checking.Unlock()
	if t.sound {
		return nil
	}
	trial, err := d.start(ctx, t)
	if err != nil {
		return err
	}
	defer func() { _ = trial.box.close() }()
	solved := exists(t.dir, "solution", "solve.sh")
	var solution sandbox.Result
	if solved {
		if err := trial.install(ctx, "solution"); err != nil {
			return broken(err)
		}
		solution, err = trial.run(ctx, "export DEBIAN_FRONTEND=noninteractive; "+exports(t.Solution.Env)+"/solution/solve.sh", t.Agent.User, seconds(t.Agent.TimeoutSec, defaultTimeout))
		if err != nil {
			return broken(err)
		}
	}
	rewards, output, err := trial.verify(ctx)
	switch {
	case solved && err != nil, failure.Reason(err) == "sandbox_error":
		return err
	case solved && !anyPositive(rewards):
		return t.failed("verifier_error", "even its own solution gets no reward here", solution.Text()+"\n"+output)
	case !solved && missingProgram.MatchString(output):
		return t.failed("verifier_error", "its verifier lacks a program; install it", missingProgram.FindString(output))
	}
	t.sound = true
	return ctx.Err()
}

func (t *task) failed(reason, problem, output string) error {
	kept := sandbox.Output{Limit: 1000}
	_, _ = kept.Write([]byte(secret.Hide(output)))
	return failure.New(reason, fmt.Errorf("task %s: %s; the output was: %s", t.name, problem, kept.String()))
}

func broken(err error) error {
	if err == nil {
		return nil
	}
	return failure.New("sandbox_error", err)
}
