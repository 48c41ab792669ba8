package goapi

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"go/token"
	"go/types"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

// publicPackages returns the packages that another module can import.
func publicPackages(t *testing.T, dir string) []*types.Package {
	config := &packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes, Env: append(os.Environ(), "CGO_ENABLED=0")}
	loaded, err := packages.Load(config, "./...")
	require.NoError(t, err)
	var public []*types.Package
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		if p.Name != "main" && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			public = append(public, p.Types)
		}
	}
	return public
}

// lookup finds a name such as hone/env.Use or hone/env.Tool.Call. For the latter, top is the type.
func lookup(public []*types.Package, name string) (top, object types.Object) {
	parts := strings.Split(name, ".")
	i := slices.IndexFunc(public, func(p *types.Package) bool { return p.Path() == parts[0] })
	if i < 0 || len(parts) > 3 {
		return nil, nil
	}
	top = public[i].Scope().Lookup(parts[1])
	if top == nil || len(parts) == 2 {
		return top, top
	}
	object, _, _ = types.LookupFieldOrMethod(top.Type(), true, nil, parts[2])
	return top, object
}

// storedAPI holds packages' export data, which is what apidiff compares.
type storedAPI struct {
	Version  int               `json:"version"`
	Packages map[string][]byte `json:"packages"`
}

// exportAPI returns a baseline of the packages that have any of the names.
func exportAPI(t *testing.T, public []*types.Package, names []string) []byte {
	api := storedAPI{1, map[string][]byte{}}
	for _, p := range public {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, p.Path()+".") }) {
			var data bytes.Buffer
			require.NoError(t, gcexportdata.Write(&data, token.NewFileSet(), p)) // an empty set leaves out file names
			api.Packages[p.Path()] = data.Bytes()
		}
	}
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	require.NoError(t, errors.Join(json.NewEncoder(zipper).Encode(api), zipper.Close()))
	return out.Bytes()
}

// importAPI reads a baseline. moved gives the new paths of internal packages, which apidiff would take for other packages.
func importAPI(t *testing.T, stored []byte, moved map[string]string) (public []*types.Package) {
	var api storedAPI
	text, err := gzip.NewReader(bytes.NewReader(stored))
	require.NoError(t, err)
	require.NoError(t, json.NewDecoder(text).Decode(&api))
	require.Equal(t, 1, api.Version)
	all := map[string]*types.Package{}
	for _, path := range slices.Sorted(maps.Keys(api.Packages)) {
		p, err := gcexportdata.Read(bytes.NewReader(api.Packages[path]), token.NewFileSet(), all, path)
		require.NoError(t, err)
		public = append(public, p)
	}
	for from, to := range moved {
		p, scope := all[from], all[from].Scope()
		*p = *types.NewPackage(to, p.Name()) // in place, since its types point to it
		for _, name := range scope.Names() {
			p.Scope().Insert(scope.Lookup(name))
		}
	}
	return public
}

// breaks lists the incompatible changes to the names.
func breaks(t *testing.T, names []string, before, after []*types.Package) (found []string) {
	for _, name := range names {
		oldTop, old := lookup(before, name)
		require.NotNil(t, old, "the baseline lacks %s", name)
		top, now := lookup(after, name)
		if now == nil {
			found = append(found, name+": removed")
			continue
		}
		// apidiff does not look into another package's type, which an alias makes public, so that package is compared too.
		for _, pair := range [][2]types.Object{{oldTop, top}, {definition(oldTop), definition(top)}} {
			subject := pair[0].Name()
			if old != oldTop {
				subject += "." + old.Name()
			}
			// Only an interface with a documented method is there to be implemented.
			implemented := types.IsInterface(old.Type()) && slices.ContainsFunc(names, func(other string) bool { return strings.HasPrefix(other, name+".") })
			for _, change := range incompatibilities(pair[0].Pkg(), pair[1].Pkg()) {
				switch {
				case change.subject == subject:
					found = append(found, name+": "+change.what)
				case implemented && strings.HasPrefix(change.subject, subject+".") && strings.HasPrefix(change.what, "added"),
					strings.HasPrefix(change.what, "changed") && restsOn(old, change.subject):
					found = append(found, name+": "+change.subject+" "+change.what)
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

// definition returns the type that an alias stands for, or else the object itself.
func definition(object types.Object) types.Object {
	if _, isType := object.(*types.TypeName); isType {
		if named, ok := types.Unalias(object.Type()).(*types.Named); ok && named.Obj().Pkg() != nil {
			return named.Obj()
		}
	}
	return object
}

// restsOn reports whether a change to the subject changes an object: it is in the object's type, or is the embedded method that the object is.
func restsOn(object types.Object, subject string) bool {
	if f, ok := object.(*types.Func); ok && f.Signature().Recv() != nil {
		receiver := types.TypeString(f.Signature().Recv().Type(), types.RelativeTo(f.Pkg()))
		if subject == decoration.ReplaceAllString(receiver, "")+"."+f.Name() {
			return true
		}
	}
	return regexp.MustCompile(regexp.QuoteMeta(object.Pkg().Path()+"."+subject) + `\b`).MatchString(object.Type().String())
}

// A change has a subject such as Use or Session.Ask.
type change struct{ subject, what string }

// decoration is what apidiff writes around a receiver's name.
var decoration = regexp.MustCompile(`[(*)]|\[.*?\]`)

func incompatibilities(before, after *types.Package) (changes []change) {
	for _, c := range apidiff.Changes(before, after).Changes {
		subject, what, _ := strings.Cut(c.Message, ": ")
		// A type stops implementing an interface through a method, which is reported itself.
		if !c.Compatible && !strings.HasPrefix(what, "no longer implements") {
			changes = append(changes, change{decoration.ReplaceAllString(subject, ""), what})
		}
	}
	return changes
}
