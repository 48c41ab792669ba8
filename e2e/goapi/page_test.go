package goapi

import (
	"errors"
	"fmt"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	codeSpan  = regexp.MustCompile("`([^`]+)`")
	typeRow   = regexp.MustCompile("(?m)^(\\| `[a-z]\\w*\\.[A-Z][^|\n]*\\|[^|\n]*).*") // the group is two cells
	qualified = regexp.MustCompile(`(?:^|[^\w.]|\.\.\.)([a-z]\w*)\.([A-Z]\w*(?:\.[A-Z]\w*)?)`)
	selector  = regexp.MustCompile(`\.([A-Z]\w*)|\b([A-Z]\w*):`)
	bareName  = regexp.MustCompile(`^(?:[A-Z]\w*\.)?([A-Z][A-Za-z0-9]*)(?:\(|$)`)
)

// A passage is the code in a part of the page.
type passage struct{ spans, blocks []string }

func readPassage(text string) (p passage) {
	for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
		if block[1] == "go" {
			p.blocks = append(p.blocks, block[2])
		}
	}
	for _, span := range codeSpan.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		p.spans = append(p.spans, span[1])
	}
	return p
}

// documented returns the names that a page shows, such as hone/env.Tool and hone/env.Tool.Call, and an error for those that do not exist.
//
// A name counts wherever its package precedes it. A field or a method counts where the page shows it bare, for each type that the page
// names and that has it. A table's row that starts with a type adds members only to the types in that row.
func documented(page string, public []*types.Package) ([]string, error) {
	named, missing := readPassage(page).qualifiedNames(public)
	members, unknown := readPassage(typeRow.ReplaceAllString(page, "")).members(named, public)
	all, missing := slices.Concat(named, members), append(missing, unknown...)
	for _, row := range typeRow.FindAllStringSubmatch(page, -1) {
		owners, _ := readPassage(row[0]).qualifiedNames(public)
		members, _ := readPassage(row[0]).members(owners, public)
		_, unknown := readPassage(row[1]).members(owners, public) // later cells are prose, which may mention another type's
		all, missing = append(all, members...), append(missing, unknown...)
	}
	var errs []error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(missing))) {
		errs = append(errs, fmt.Errorf("the page shows %s, but no package or type that it names has that", name))
	}
	return slices.Compact(slices.Sorted(slices.Values(all))), errors.Join(errs...)
}

func (p passage) qualifiedNames(public []*types.Package) (names, missing []string) {
	for _, match := range qualified.FindAllStringSubmatch(strings.Join(slices.Concat(p.spans, p.blocks), "\n"), -1) {
		i := slices.IndexFunc(public, func(pkg *types.Package) bool { return pkg.Name() == match[1] })
		if i < 0 {
			continue // a variable, or a package of someone else's
		}
		top, _, _ := strings.Cut(match[2], ".")
		prefix := public[i].Path() + "."
		if _, object := lookup(public, prefix+match[2]); object == nil {
			missing = append(missing, match[1]+"."+match[2])
		} else {
			names = append(names, prefix+top, prefix+match[2])
		}
	}
	return names, missing
}

// members returns the fields and methods of the owners that the passage shows, and the bare names that none of them accounts for.
func (p passage) members(owners []string, public []*types.Package) (names, unknown []string) {
	find := func(member string) (found bool) {
		for _, owner := range owners {
			if _, object := lookup(public, owner+"."+member); object != nil {
				names, found = append(names, owner+"."+member), true
			}
		}
		return found || slices.ContainsFunc(owners, func(owner string) bool { return strings.HasSuffix(owner, "."+member) })
	}
	for _, code := range slices.Concat(p.spans, p.blocks) {
		for _, match := range selector.FindAllStringSubmatch(code, -1) {
			find(match[1] + match[2])
		}
	}
	for _, span := range p.spans {
		// A word in capitals may be a field such as ID, or a variable such as PATH.
		if match := bareName.FindStringSubmatch(span); match != nil && !find(match[1]) && match[1] != strings.ToUpper(match[1]) {
			unknown = append(unknown, span)
		}
	}
	return names, unknown
}
