package runs

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"hone/internal/slurm"
	"hone/internal/usage"
)

// SlurmConfig is the [slurm] table. It counts only for a run that is submitted.
type SlurmConfig struct {
	// Nodes is 0 for one.
	Nodes       int    `toml:"nodes" json:"nodes,omitempty"`
	GPUsPerNode int    `toml:"gpus_per_node" json:"gpus_per_node,omitempty"`
	Partition   string `toml:"partition" json:"partition,omitempty"`
	Time        string `toml:"time" json:"time,omitempty"`
	Account     string `toml:"account" json:"account,omitempty"`
	// WarningSeconds is how long before its time limit the job saves. 0 means 120.
	WarningSeconds int `toml:"warning_seconds" json:"warning_seconds,omitempty"`
	// Options are further ones of sbatch, and Setup is lines of shell code that run first.
	Options []string `toml:"options" json:"options,omitempty"`
	Setup   []string `toml:"setup" json:"setup,omitempty"`
}

const defaultWarning = 120

func (s SlurmConfig) warning() int { return cmp.Or(s.WarningSeconds, defaultWarning) }

// seconds reads Time. It is 0 if that sets no limit.
func (s SlurmConfig) seconds() (total int) {
	fields := strings.Split(strings.Replace(s.Time, "-", ":", 1), ":")
	units := []int{86400, 3600, 60, 1}
	if !strings.Contains(s.Time, "-") {
		units = units[min(2, 4-len(fields)):]
	}
	for i, field := range fields {
		n, _ := strconv.Atoi(field) // an empty one is 0
		total += n * units[i]
	}
	return total
}

var (
	slurmTime   = regexp.MustCompile(`^((\d+-)?\d+(:\d+){0,2})?$`)
	slurmOption = regexp.MustCompile(`^--([a-z][a-z0-9-]*)(=.*)?$`)

	// ownOptions are those of sbatch that hone sets, or that would keep it from finding and requeueing its job.
	ownOptions = []string{"array", "clusters", "error", "gpu-bind", "hold", "job-name", "no-requeue", "nodes", "ntasks", "ntasks-per-gpu",
		"ntasks-per-node", "open-mode", "output", "signal", "test-only", "wait", "wrap"}
)

func (d *document) checkSlurm(s SlurmConfig) {
	d.count("slurm.nodes", s.Nodes, 1)
	d.count("slurm.gpus_per_node", s.GPUsPerNode, 0)
	d.within("slurm.warning_seconds", float64(s.WarningSeconds), 1, 65535)
	d.require("slurm.time", s.Time, slurmTime.MatchString(s.Time), `minutes, "HOURS:MINUTES:SECONDS" or "DAYS-HOURS"`)
	d.require("slurm.partition", s.Partition, oneLine(s.Partition), "one line")
	d.require("slurm.account", s.Account, oneLine(s.Account), "one line")
	for _, option := range s.Options {
		match := slurmOption.FindStringSubmatch(option)
		if match == nil || !oneLine(option) {
			d.fail("slurm.options", `slurm.options: %q is not one long option of sbatch, such as "--mem=64G" or "--exclusive"`, option)
		} else if i := slices.IndexFunc(ownOptions, func(own string) bool { return strings.HasPrefix(own, match[1]) }); i >= 0 { // sbatch takes abbreviations
			d.fail("slurm.options", "slurm.options: hone decides --%s itself; remove %q", ownOptions[i], option)
		}
	}
}

func oneLine(text string) bool { return !strings.ContainsFunc(text, unicode.IsControl) }

func jobName(id string) string { return "hone-" + id }

// BatchScript returns the script that Submit would give Slurm for the run with this config and id.
func BatchScript(c Config, id string) (string, error) {
	root, err := runsDir()
	if err != nil {
		return "", err
	}
	script, err := batchScript(c, filepath.Join(root, id))
	return script.String(), err
}

func batchScript(c Config, dir string) (script slurm.Script, err error) {
	program, err := os.Executable()
	if err != nil {
		return script, err
	}
	if !oneLine(dir) {
		return script, usage.Errorf("Slurm cannot write to %q; set HONE_HOME to a folder with a plainer name", dir)
	}
	s, id := c.Slurm, filepath.Base(dir)
	if limit := s.seconds(); limit > 0 && limit <= s.warning() {
		return script, usage.Errorf("slurm.time gives a job %d seconds, and it stops to save %d before their end; raise it, or lower slurm.warning_seconds", limit, s.warning())
	}
	tasks, err := tasksPerNode(c)
	if err != nil {
		return script, err
	}
	script.Options = []string{"--job-name=" + jobName(id), "--nodes=" + strconv.Itoa(max(s.Nodes, 1)), "--ntasks-per-node=" + strconv.Itoa(tasks)}
	if s.GPUsPerNode > 0 {
		script.Options = append(script.Options, "--gres=gpu:"+strconv.Itoa(s.GPUsPerNode))
	}
	for _, option := range []string{"--partition=" + s.Partition, "--time=" + s.Time, "--account=" + s.Account} {
		if _, value, _ := strings.Cut(option, "="); value != "" {
			script.Options = append(script.Options, option)
		}
	}
	script.Options = slices.Concat(script.Options, []string{"--requeue", fmt.Sprintf("--signal=%d@%d", slurm.Warning, s.warning()),
		slurm.Output(filepath.Join(dir, jobLogFile)), "--open-mode=append"}, s.Options)
	script.Lines = slices.Clone(s.Setup)
	if tasks > 1 {
		// Each task must see all the job's GPUs on its node: SLURM_LOCALID counts among them, and NCCL cannot reach one that
		// a cgroup hides. --gpu-bind=none would not do, since Slurm 22.05 then sets no CUDA_VISIBLE_DEVICES at all.
		script.Lines = append(script.Lines, "unset SLURM_GPU_BIND SLURM_TRES_BIND SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK")
	}
	script.Lines = append(script.Lines,
		"export HONE_HOME="+slurm.Quote(filepath.Dir(filepath.Dir(dir))),
		// Some versions of srun do not take over the job's number of cores.
		`exec srun --export=ALL --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \`,
		"  "+slurm.Quote(program)+" resume --server= --slurm-task "+slurm.Quote(id))
	text := strings.Join(slices.Concat(s.Options, s.Setup), "\n")
	if slices.ContainsFunc(slices.Collect(maps.Values(namedSecrets(c))), func(value string) bool { return strings.Contains(text, value) }) {
		return script, usage.Errorf("[slurm] holds the value of a variable that a key ending in _env names, and a run never stores a secret; " +
			"remove it, since the job inherits your environment")
	}
	return script, nil
}

// tasksPerNode gives each GPU a process, except on a single node, where one drives them all and needs no NCCL.
func tasksPerNode(c Config) (int, error) {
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
