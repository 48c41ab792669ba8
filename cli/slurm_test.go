package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
	"hone/internal/testkit/honetest"
)

// A member is a user of a Slurm cluster that the test has started.
type member struct {
	honetest.User
	conf string
}

type jobJSON struct {
	honetest.Run
	Dir, Waiting string
	Job          int `json:"slurm_job"`
}

// startCluster returns the path of its config.
func startCluster(t *testing.T) string {
	fixture.Slow(t)
	if _, err := os.Stat("/usr/sbin/slurmctld"); err != nil {
		fixture.SkipForTool(t, fmt.Errorf("%w; run .ci/install-slurm", err))
	}
	dir, err := os.MkdirTemp("", "slurm") // short enough for the sockets in it
	require.NoError(t, err)
	cluster := exec.Command(filepath.Join(fixture.Root(), "testdata", "slurm", "cluster"), dir)
	cluster.Stderr = os.Stderr
	life, err := cluster.StdinPipe()
	require.NoError(t, err)
	out, err := cluster.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cluster.Start())
	t.Cleanup(func() {
		assert.NoError(t, life.Close())
		assert.NoError(t, cluster.Wait())
		assert.NoError(t, os.RemoveAll(dir))
	})
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return filepath.Join(dir, "slurm.conf")
}

func join(t *testing.T, conf, method string, env ...string) member {
	u := honetest.Self(t)
	u.Env = append(env, "SLURM_CONF="+conf,
		"SQUEUE_PARTITION=urgent", "SBATCH_JOB_NAME=mine", // these must not hide a job
		"SLURM_JOB_ID=99999", "SLURM_RESTART_COUNT=7") // nor may a job that submits pass for the new one
	return member{u.WithProject(method), conf}
}

func (m member) slurm(program string, args ...any) string {
	m.Helper()
	cmd := exec.Command(program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	cmd.Dir, cmd.Env = m.Dir, append(os.Environ(), "SLURM_CONF="+m.conf)
	out, err := cmd.CombinedOutput()
	require.NoError(m, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func (m member) submit(args ...string) jobJSON {
	m.Helper()
	run := honetest.Ask[jobJSON](m.User, 0, append(args, "--slurm")...)
	require.NotZero(m, run.Job)
	m.Cleanup(func() { _ = m.Command("stop", run.ID).Run() })
	return run
}

// await polls until the run has a status, and has taken a step.
func (m member) await(id, status string, step int) (run jobJSON) {
	m.Helper()
	for start := time.Now(); ; time.Sleep(400 * time.Millisecond) {
		if run = honetest.Ask[jobJSON](m.User, 0, "runs", "status", id); run.Status == status && run.Step >= step {
			return run
		}
		if run.Status == "failed" || run.Status == "completed" || time.Since(start) > 2*honetest.Patience {
			output, _ := os.ReadFile(filepath.Join(run.Dir, "slurm.log"))
			require.FailNow(m, "the run is not "+status, "%+v\n%s", run, output)
		}
	}
}

func (m member) log(id string) string {
	text, _ := m.Hone(0, "runs", "logs", id)
	return text
}

// task returns the process of one of a job's ranks.
func (m member) task(run jobJSON, rank int) int {
	paths, err := filepath.Glob("/proc/[0-9]*/environ")
	require.NoError(m, err)
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		args, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
		if strings.HasSuffix(string(args), taskFlag+"\x00"+run.ID+"\x00") && !strings.Contains(string(args), "srun") &&
			strings.Contains("\x00"+string(text), fmt.Sprintf("\x00SLURM_PROCID=%d\x00", rank)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(m, err)
			return pid
		}
	}
	require.FailNow(m, "the job has no such rank")
	return 0
}

// A gate is a reward that holds a run in mid-step, once it has answered as many calls as it was allowed.
type gate struct {
	allowed atomic.Int64
	held    atomic.Int64
}

func (m member) withGate(calls int64) *gate {
	g := &gate{}
	g.allowed.Store(calls)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if g.allowed.Add(-1) < 0 {
			g.held.Add(1)
			defer g.held.Add(-1)
			<-r.Context().Done()
			return
		}
		_, _ = io.WriteString(w, `{"reward": 1}`)
	}))
	m.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	m.Write("config.toml", honetest.Configs["grpo"]+fmt.Sprintf("[[reward]]\nkind = 'http'\nurl = %q\ntimeout_seconds = 3600\n", server.URL))
	return g
}

// interrupt waits until the gate holds the run, does something to it, and lets its next start make some calls.
func (g *gate) interrupt(t testing.TB, action func(), calls int64) {
	require.Eventually(t, func() bool { return g.held.Load() > 0 }, 2*honetest.Patience, 20*time.Millisecond)
	action()
	require.Eventually(t, func() bool { return g.held.Load() == 0 }, 2*honetest.Patience, 20*time.Millisecond)
	g.allowed.Store(calls)
}

const (
	// intoStepTwo is the calls of the launch's check, the first evaluation, step 1 and a part of step 2.
	intoStepTwo = 2 + 4 + 6 + 3
	unlimited   = 1 << 30
)

func (m member) requireSameAsLocal(run jobJSON, args ...string) {
	whole := honetest.Ask[honetest.Run](m.User, 0, append([]string{"train", "config.toml"}, args...)...)
	assert.Equal(m, whole.Devices, run.Devices)
	require.Equal(m, record(m.User, whole), record(m.User, run.Run))
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	conf := startCluster(t)
	// The cases mostly wait for Slurm, so they all run at once, whatever the number of cores.
	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name, method string, test func(member)) {
		cases.Go(func() { t.Run(name, func(t *testing.T) { test(join(t, conf, method)) }) })
	}
	onFirst, onSecond := `--set=slurm.options=["--nodelist=n1"]`, `--set=slurm.options=["--nodelist=n2"]`

	run("time limit", "grpo", func(m member) {
		g := m.withGate(intoStepTwo)
		run := m.submit("train", "config.toml", "--set=slurm.time=60", onFirst)
		limit := func(minutes string) {
			m.slurm("scontrol", "update", fmt.Sprint("JobId=", run.Job), "TimeLimit="+minutes)
		}
		g.interrupt(m, func() { m.await(run.ID, "running", 1); limit("2") }, unlimited) // Slurm looks at limits every 30 seconds
		honetest.Ask[jobJSON](m.User, 0, "runs", "status", run.ID, "--follow")
		assert.Regexp(m, `(?s)time limit, and is requeued.*resuming from step 1\b`, m.log(run.ID))
		m.requireSameAsLocal(m.await(run.ID, "completed", 4))
	})

	run("pre-emption", "grpo", func(m member) {
		others := map[string]member{"main": m, "gentle": join(m.T, conf, "grpo"), "harsh": join(m.T, conf, "grpo")}
		gates, jobs := map[string]*gate{}, map[string]jobJSON{}
		for partition, m := range others {
			gates[partition] = m.withGate(intoStepTwo)
			jobs[partition] = m.submit("train", "config.toml", "--set=slurm.partition="+partition, onSecond)
		}
		for _, g := range gates {
			require.Eventually(m, func() bool { return g.held.Load() > 0 }, 2*honetest.Patience, 20*time.Millisecond)
			g.allowed.Store(unlimited)
		}
		m.slurm("sbatch", "--partition=urgent", "--nodelist=n2", "--cpus-per-task=8", "--wrap=true")
		for partition, m := range others {
			run := m.await(jobs[partition].ID, "completed", 4)
			assert.Regexp(m, `(?s)requeued.*resuming from step 1\b`, m.log(run.ID), partition)
			m.requireSameAsLocal(run)
		}
	})

	run("requeue, stop, cancel and resume", "grpo", func(m member) {
		g := m.withGate(intoStepTwo)
		run := m.submit("train", "config.toml", onFirst)
		g.interrupt(m, func() {
			_, stderr := m.Hone(2, "resume", run.ID)
			assert.Contains(m, stderr, "already with Slurm")
			m.Hone(2, "runs", "delete", run.ID)
			m.slurm("scontrol", "requeue", run.Job)
		}, 6+4+1)
		g.interrupt(m, func() {
			require.NoError(m, os.Remove(filepath.Join(run.Dir, "worker.sock"))) // no other host could use it
			stopped := honetest.Ask[jobJSON](m.User, 0, "stop", run.ID)
			assert.Equal(m, []any{"stopped", 2, "2"}, []any{stopped.Status, stopped.Step, filepath.Base(stopped.Adapter)})
			assert.Equal(m, "COMPLETED", m.slurm("squeue", "-h", "--states=all", "--format=%T", "-j", run.Job))
		}, 6+1)
		run = m.submit("resume", run.ID)
		assert.Equal(m, new(2), run.ResumedFrom)
		g.interrupt(m, func() { m.slurm("scancel", run.Job) }, unlimited)
		assert.Equal(m, "3", filepath.Base(m.await(run.ID, "stopped", 3).Adapter))
		run = honetest.Ask[jobJSON](m.User, 0, "resume", run.ID) // on this machine, which it refuses if the job is queued again
		m.requireSameAsLocal(run)
	})

	run("waiting and dying", "sft", func(m member) {
		later := `--set=slurm.options=["--begin=now+1hour"]`
		run := m.submit("train", "config.toml", later)
		assert.Equal(m, "pending", run.Status)
		assert.Contains(m, run.Waiting, fmt.Sprintf("job %d, which is pending", run.Job))
		m.Hone(2, "resume", run.ID, "--slurm")
		assert.Equal(m, "stopped", honetest.Ask[jobJSON](m.User, 0, "stop", run.ID).Status)
		m.slurm("scancel", m.submit("resume", run.ID).Job)
		assert.Equal(m, "stopped", honetest.Ask[jobJSON](m.User, 0, "runs", "status", run.ID).Status)

		failed := honetest.Ask[jobJSON](m.User, 1, "resume", run.ID, "--slurm", "--follow", onFirst, `--set=slurm.setup=[`+printsAKey+`, "no-such-module load"]`)
		assert.Regexp(m, `(?s)as failed.*no-such-module: command not found`, failed.Error)

		run = m.submit("resume", run.ID, `--set=slurm.setup=[`+printsAKey+`, "(sleep 0.2; echo later $SITE_TOKEN) &"]`, "--set=train.max_steps=1000000")
		m.await(run.ID, "running", 4)
		assert.EventuallyWithT(m, func(t *assert.CollectT) {
			log, err := os.ReadFile(filepath.Join(m.Dir, "home", "runs", run.ID, "slurm.log"))
			require.NoError(t, err)
			assert.Regexp(t, `(?s)first \$SITE_TOKEN\n.*first \$SITE_TOKEN\n.*later \$SITE_TOKEN\n`, string(log))
			assert.NotContains(t, string(log), "0123456789")
		}, honetest.Patience, 100*time.Millisecond)
		assert.NoDirExists(m, filepath.Join(m.Dir, "home", "queues"))
		for _, fd := range []string{"1", "2"} { // as a native library prints
			require.NoError(m, os.WriteFile(fmt.Sprintf("/proc/%d/fd/%s", m.task(run, 0), fd), []byte("native "+fd+": password=q7Zr1xWm40Lk\n"), 0))
		}
		output := func() string { return string(contents(m.User, filepath.Join(run.Dir, "slurm.log"))) }
		require.Eventually(m, func() bool { return strings.Count(output(), ": password=") == 2 }, honetest.Patience, 20*time.Millisecond)
		assert.NotContains(m, output(), "q7Zr1xWm40Lk")
		require.NoError(m, syscall.Kill(m.task(run, 0), syscall.SIGKILL))
		killed := m.await(run.ID, "failed", 4)
		assert.Contains(m, killed.Error, "task 0: Killed")
		m.Env = append(m.Env, "PATH=") // the cause outlives Slurm's memory of the job
		assert.Equal(m, killed.Error, honetest.Ask[jobJSON](m.User, 0, "runs", "status", run.ID).Error)
	})

	run("text stays text", "sft", func(m member) {
		const odd = `a b "c" 'd' $(touch e) #f %j`
		_, stderr := m.Hone(2, "train", "config.toml", "--slurm", "--set=slurm.partition=absent")
		assert.Contains(m, stderr, "invalid partition")
		assert.Empty(m, honetest.Ask[[]jobJSON](m.User, 0, "runs", "list"))
		for _, name := range []string{odd, odd + `\g`} {
			m.Env = append(m.Env, "HONE_HOME="+filepath.Join(m.Dir, name))
			run := honetest.Ask[jobJSON](m.User, 0, "train", "config.toml", "--slurm", "--follow", "--set=train.max_steps=1",
				fmt.Sprintf(`--set=slurm.options=["--nodelist=n1", %q]`, "--comment="+name))
			assert.Equal(m, "completed", run.Status)
			assert.FileExists(m, filepath.Join(run.Dir, "slurm.log"))
			byHand := m.slurm("sbatch", "--hold", "--parsable", filepath.Join(run.Dir, "slurm.sh"))
			assert.Equal(m, name, m.slurm("squeue", "-h", "--format=%k", "-j", byHand))
			m.slurm("scancel", byHand)
		}
		assert.NoFileExists(m, filepath.Join(m.Dir, "e"))
	})
}

// printsAKey is a line of slurm.setup. Only its variable shows the key to be one.
const printsAKey = `"export SITE_TOKEN=$(printf %s {0..9} {a..n}); echo first $SITE_TOKEN"`

func TestSlurmScriptAndRefusals(t *testing.T) {
	t.Parallel()
	u := honetest.Self(t).WithProject("grpo")
	u.Env = []string{"PATH=", "REWARD_KEY=a-long-secret-value"}
	u.Write("config.toml", honetest.Configs["grpo"]+`[[reward]]
kind = "http"
url = "http://127.0.0.1:1"
api_key_env = "REWARD_KEY"
[slurm]
nodes = 2
gpus_per_node = 8
time = "1-12"
account = "lab 7"
options = ["--exclusive"]
setup = ["module load nccl"]
`)
	train := []string{"train", "config.toml", "--slurm", "--set=device=auto"}
	script, notes := u.Hone(0, append(train, "--dry-run")...)
	assert.Empty(t, notes)
	assert.Subset(t, strings.Split(script, "\n"), []string{"#SBATCH --nodes=2", "#SBATCH --ntasks-per-node=8", "#SBATCH --gres=gpu:8",
		"#SBATCH --time=1-12", `#SBATCH --account="lab 7"`, "#SBATCH --exclusive", "module load nccl"})
	assert.NotContains(t, script, "secret")
	_, notes = u.Hone(0, append(train, "--dry-run", "--set=slurm.nodes=1", "--set=slurm.gpus_per_node=0")...)
	assert.Contains(t, notes, "asks Slurm for no GPU")
	_, notes = u.Hone(0, append(train, "--dry-run", "--set=slurm.options=[]")...)
	assert.Contains(t, notes, "one core for each task")
	for set, want := range map[string]string{
		"name=fine":                          "sbatch is not on the PATH",
		"device=cpu":                         "the device is the CPU",
		"slurm.gpus_per_node=0":              "only GPUs can train across nodes",
		"slurm.time=2":                       "gives a job 120 seconds",
		`slurm.time="1:30"`:                  "gives a job 90 seconds",
		`slurm.time="0:01:05"`:               "gives a job 65 seconds",
		`slurm.time="0-0:1"`:                 "gives a job 60 seconds",
		"slurm.time=2h":                      "slurm.time must be minutes",
		`slurm.account="a\nb"`:               "must be one line",
		`slurm.options=["-p"]`:               "not one long option",
		`slurm.options=["--mem=1\ntouch x"]`: "not one long option",
		`slurm.options=["--job=x"]`:          "hone decides --job-name",
		`slurm.setup=["export KEY=a-long-secret-value"]`: "never stores a secret",
	} {
		_, stderr := u.Hone(2, append(train, "--set="+set)...)
		assert.Contains(t, stderr, want)
	}
	assert.Empty(t, honetest.Ask[[]honetest.Run](u, 0, "runs", "list"))
}
