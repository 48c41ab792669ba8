package slurm

import (
	"regexp"
	"strings"
)

// Script is a batch script.
type Script struct {
	// Options are sbatch's, as --name or --name=value, each on one line. Of two with one name, the later counts.
	Options []string
	// Lines are shell code. The first that fails ends the job.
	Lines []string
}

func (s Script) String() string {
	lines := []string{"#!/bin/bash"}
	for _, option := range s.Options {
		// sbatch has rules of quoting that are not the shell's.
		if name, value, ok := strings.Cut(option, "="); ok && !plain.MatchString(value) {
			option = name + `="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`).Replace(value) + `"`
		}
		lines = append(lines, "#SBATCH "+option)
	}
	return strings.Join(append(append(lines, "", "set -e"), s.Lines...), "\n") + "\n"
}

var plain = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote makes text one word of shell code.
func Quote(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Output returns the option that sends a job's output to exactly this path.
func Output(path string) string {
	if strings.Contains(path, `\`) { // which turns off the patterns that begin with %
		return "--output=" + strings.ReplaceAll(path, `\`, `\\`)
	}
	return "--output=" + strings.ReplaceAll(path, "%", "%%")
}
