package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hone/examples"
	"hone/internal/atomicfile"
	"hone/internal/usage"
)

var templates = []string{"math", "rag", "tools", "sft"}

// A scaffold is the JSON of init. Its files are relative to Dir.
type scaffold struct {
	Template string   `json:"template"`
	Dir      string   `json:"dir"`
	Written  []string `json:"written"`
	Kept     []string `json:"kept"`
	// SetAside are the new names of the files that --force wrote over.
	SetAside []string `json:"set_aside,omitempty"`
}

func (a *app) initCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "init [math|rag|tools|sft] [DIR]",
		Short: "Write a project that is ready to train",
		Long: "Write a project that is ready to train: a config, data, tests, and guides for you and for a coding agent.\n\n" +
			"  math   GRPO on word problems (the default)\n" +
			"  rag    GRPO on searching documents and citing them\n" +
			"  tools  GRPO with tools written in Python\n" +
			"  sft    SFT that masks personal details\n\n" +
			"DIR is the working folder unless given. A file that is already there is kept.",
		Args: cobra.MaximumNArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			s, err := newScaffold(args)
			if err == nil {
				err = s.write(force)
			}
			if err != nil {
				return err
			}
			return a.print(s, s.describe)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "write over the files that are already there, and keep those that differ as NAME.old")
	return cmd
}

func newScaffold(args []string) (*scaffold, error) {
	s := &scaffold{Template: templates[0], Dir: ".", Written: []string{}, Kept: []string{}}
	if len(args) == 0 {
		return s, nil
	}
	info, err := os.Stat(args[0])
	switch {
	case slices.Contains(templates, args[0]):
		s.Template, args = args[0], args[1:]
	case len(args) == 2 || !strings.Contains(args[0], "/") && (err != nil || !info.IsDir()):
		return nil, usage.Errorf("there is no template %q; choose one of %s, as in `hone init math my-project`", args[0], strings.Join(templates, ", "))
	}
	if len(args) > 0 {
		s.Dir = args[0]
	}
	return s, nil
}

func (s *scaffold) write(force bool) error {
	layers := []string{s.Template, "common"}
	if s.Template != "sft" {
		layers = append(layers, "grpo")
	}
	for _, layer := range layers {
		files, err := fs.Sub(examples.Templates, "templates/"+layer)
		if err != nil {
			return err
		}
		err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || filepath.Ext(name) == ".pyc" {
				return err
			}
			return s.writeFile(files, name, force)
		})
		if err != nil {
			return usage.Wrap(fmt.Errorf("cannot write the project: %w", err))
		}
	}
	return nil
}

func (s *scaffold) writeFile(files fs.FS, name string, force bool) error {
	path := filepath.Join(s.Dir, name)
	if _, err := os.Lstat(path); err == nil && !force {
		s.Kept = append(s.Kept, name)
		return nil
	}
	content, err := fs.ReadFile(files, name)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o777)); err != nil {
		return err
	}
	if there, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) && !bytes.Equal(there, content) {
		aside, err := atomicfile.SetAside(path)
		if err != nil {
			return err
		}
		s.SetAside = append(s.SetAside, filepath.Join(filepath.Dir(name), filepath.Base(aside)))
	}
	s.Written = append(s.Written, name)
	return atomicfile.WriteFile(path, content)
}

func (s *scaffold) describe(t *text) {
	for _, name := range s.Written {
		t.row("wrote", filepath.Join(s.Dir, name))
	}
	for _, name := range s.Kept {
		t.row("kept", filepath.Join(s.Dir, name))
	}
	for _, name := range s.SetAside {
		t.row("yours is now", filepath.Join(s.Dir, name))
	}
	if len(s.Kept) > 0 {
		t.linef("\nKept %s; --force writes those too, and renames yours.", plural(len(s.Kept), "file"))
	}
	t.linef("\nRead %s, or start with `hone validate %s`.", filepath.Join(s.Dir, "GETTING_STARTED.md"), filepath.Join(s.Dir, "config.toml"))
}
