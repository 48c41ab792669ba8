package promise

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands returns the facts of a command and those under it. What is hidden is not promised.
func Commands(cmd *cobra.Command) (f Facts) {
	path := cmd.CommandPath()
	for _, alias := range cmd.Aliases {
		f.Addf(path, "also called %s", alias)
	}
	for n := range 4 {
		if cmd.ValidateArgs(slices.Repeat([]string{"x"}, n)) == nil {
			f.Addf(path, "takes %d arguments", n)
		}
	}
	var needed []string
	describe := func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		f.Addf(path+" --"+flag.Name, "%s, by default %q", flag.Value.Type(), flag.DefValue)
		if flag.Shorthand != "" {
			f.Addf(path+" -"+flag.Shorthand, "is --%s", flag.Name)
		}
		if flag.Annotations[cobra.BashCompOneRequiredFlag] != nil {
			needed = append(needed, flag.Name)
		}
	}
	cmd.LocalFlags().VisitAll(describe)
	cmd.InheritedFlags().VisitAll(describe)
	f.Addf(path, "requires the flags %q", needed)
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			f = append(f, Commands(child)...)
		}
	}
	return f
}
