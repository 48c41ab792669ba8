package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// files returns the text of each of the repository's files with that ending, but for test data.
func files(t *testing.T, ending string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if name := entry.Name(); entry.IsDir() && path != "." && (name[0] == '.' || name == "testdata" || name == "dist") {
			return fs.SkipDir
		} else if strings.HasSuffix(path, ending) {
			text, err := os.ReadFile(path)
			texts[path] = string(text)
			return err
		}
		return nil
	}))
	require.NotEmpty(t, texts)
	return texts
}

var codeBlock = regexp.MustCompile("(?s)```.*?```")

func anchors(page string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchor := strings.ReplaceAll(words, " ", "-")
		if slices.Contains(all, anchor) {
			anchor += "-1"
		}
		all = append(all, anchor)
	}
	return all
}

func TestTheDocsLinkToWhatExists(t *testing.T) {
	pages := files(t, ".md")
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, name) && link[2] != "" {
				assert.Contains(t, anchors(pages[target]), link[2], "%s links to %s", name, target)
			}
		}
		if filepath.Dir(name) == "docs" {
			assert.True(t, strings.Contains(pages["README.md"], "]("+name+")"), "the README does not list %s", name)
		}
	}
}

func TestTheDocsGoCommandsNameFoldersThatExist(t *testing.T) {
	for name, text := range files(t, ".md") {
		for _, command := range regexp.MustCompile(`go (?:test|run|generate) (\./[\w/]+)`).FindAllStringSubmatch(text, -1) {
			assert.DirExists(t, command[1], name)
		}
	}
}
