package slurm

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"hone/internal/config"
	"hone/internal/usage"
)

// logFile is where a job's output goes, in its run's folder.
const logFile = "slurm.log"

// JobName returns the name by which a run's job is found.
func JobName(id string) string { return "hone-" + id }

// Batch returns the script that trains the run in dir, which has that config.
func Batch(c config.Config, dir string) (script Script, err error) {
	program, err := os.Executable()
	if err != nil {
		return script, err
	}
	if strings.ContainsFunc(dir, unicode.IsControl) {
		return script, usage.Errorf("Slurm cannot write to %q; set HONE_HOME to a folder with a plainer name", dir)
	}
	s, id := c.Slurm, filepath.Base(dir)
	if limit := s.Seconds(); limit > 0 && limit <= s.Warning() {
		return script, usage.Errorf("slurm.time gives a job %d seconds, and it stops to save %d before their end; raise it, or lower slurm.warning_seconds", limit, s.Warning())
	}
	tasks, err := tasksPerNode(c)
	if err != nil {
		return script, err
	}
	script.Options = []string{"--job-name=" + JobName(id), "--nodes=" + strconv.Itoa(max(s.Nodes, 1)), "--ntasks-per-node=" + strconv.Itoa(tasks)}
	if s.GPUsPerNode > 0 {
		script.Options = append(script.Options, "--gres=gpu:"+strconv.Itoa(s.GPUsPerNode))
	}
	for _, option := range []string{"--partition=" + s.Partition, "--time=" + s.Time, "--account=" + s.Account} {
		if _, value, _ := strings.Cut(option, "="); value != "" {
			script.Options = append(script.Options, option)
		}
	}
	script.Options = slices.Concat(script.Options, []string{"--requeue", fmt.Sprintf("--signal=%d@%d", Warning, s.Warning()),
		Output(filepath.Join(dir, logFile)), "--open-mode=append"}, s.Options)
	home := "HONE_HOME=" + Quote(filepath.Dir(filepath.Dir(dir)))
	script.Lines = withoutSecrets(s.Setup, home+" "+Quote(program)+" resume --server= --slurm-log "+Quote(id))
	if tasks > 1 {
		// Each task must see all the job's GPUs on its node: SLURM_LOCALID counts among them, and NCCL cannot reach one that
		// a cgroup hides. --gpu-bind=none would not do, since Slurm 22.05 then sets no CUDA_VISIBLE_DEVICES at all.
		script.Lines = append(script.Lines, "unset SLURM_GPU_BIND SLURM_TRES_BIND SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK")
	}
	script.Lines = append(script.Lines,
		"export "+home,
		// Some versions of srun do not take over the job's number of cores.
		`exec srun --export=ALL --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \`,
		"  "+Quote(program)+" resume --server= --slurm-task "+Quote(id))
	text := strings.Join(slices.Concat(s.Options, s.Setup), "\n")
	if slices.ContainsFunc(slices.Collect(maps.Values(c.NamedSecrets())), func(value string) bool { return strings.Contains(text, value) }) {
		return script, usage.Errorf("[slurm] holds the value of a variable that a key ending in _env names, and a run never stores a secret; " +
			"remove it, since the job inherits your environment")
	}
	return script, nil
}

// withoutSecrets has what some lines print reach the log through a filter. That runs
// only once they have ended or failed, so that it knows the keys that they export.
func withoutSecrets(lines []string, filter string) []string {
	if len(lines) == 0 {
		return nil
	}
	return slices.Concat([]string{
		`hone_output=$(mktemp)`,
		`exec {hone_log}>&1 {hone_printed}<"$hone_output" >"$hone_output" 2>&1`,
		`rm "$hone_output"`,
		`hone_show() { ` + filter + ` >&$hone_log 2>&1; }`,
		`trap 'hone_show <&$hone_printed' EXIT`,
	}, lines, []string{
		`trap - EXIT`,
		`exec >&$hone_log 2>&1`,
		`hone_show <&$hone_printed`,
		`tail -c +1 -f --pid=$$ <&$hone_printed | hone_show & # for what they have left running`,
	})
}

// tasksPerNode gives each GPU a process, except on a single node, where one drives them all and needs no NCCL.
func tasksPerNode(c config.Config) (int, error) {
	switch s := c.Slurm; {
	case s.GPUsPerNode > 0 && c.Device == "cpu":
		return 0, usage.Errorf(`slurm.gpus_per_node is %d, but the device is the CPU; set device = "auto", or ask for no GPU`, s.GPUsPerNode)
	case s.Nodes <= 1:
		return 1, nil
	case s.GPUsPerNode == 0:
		return 0, usage.Errorf("slurm.nodes is %d, but only GPUs can train across nodes; set slurm.gpus_per_node, or use one node", s.Nodes)
	}
	return c.Slurm.GPUsPerNode, nil
}
