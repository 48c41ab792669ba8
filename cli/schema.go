package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"hone/internal/config"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a config",
		Args:  arguments(),
		RunE: func(*cobra.Command, []string) error {
			schema := config.Schema()
			indented, err := json.MarshalIndent(schema, "", "  ")
			if err != nil {
				return err
			}
			return a.print(schema, func(t *text) { t.linef("%s", indented) })
		},
	}
}
