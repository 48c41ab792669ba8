package config

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Slurm is the [slurm] table. It counts only for a run that is submitted.
type Slurm struct {
	Nodes          int      `toml:"nodes" json:"nodes,omitempty"`
	GPUsPerNode    int      `toml:"gpus_per_node" json:"gpus_per_node,omitempty"`
	Partition      string   `toml:"partition" json:"partition,omitempty"`
	Time           string   `toml:"time" json:"time,omitempty"`
	Account        string   `toml:"account" json:"account,omitempty"`
	WarningSeconds int      `toml:"warning_seconds" json:"warning_seconds,omitempty"`
	Options        []string `toml:"options" json:"options,omitempty"`
	Setup          []string `toml:"setup" json:"setup,omitempty"`
}

const defaultWarning = 120

// Warning returns WarningSeconds or its default.
func (s Slurm) Warning() int { return cmp.Or(s.WarningSeconds, defaultWarning) }

// Seconds reads Time. It is 0 if that sets no limit.
func (s Slurm) Seconds() (total int) {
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

func (d *document) checkSlurm(s Slurm) {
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
