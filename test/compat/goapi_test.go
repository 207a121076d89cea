package compat

import (
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/imagevault/imagevault/test/release"
)

func TestGoAPIRemains(t *testing.T) {
	t.Parallel()
	public := []string{"./api/...", "./certs", "./exporter", "./webhook"}
	assert.Empty(t, apiBreaks(loadAPI(t, release.Last(t).Source, public...), loadAPI(t, checkout(t).Source, public...)))
}

func apiBreaks(before, after *apidiff.Module) (breaks []string) {
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	return breaks
}

func loadAPI(t *testing.T, dir string, patterns ...string) *apidiff.Module {
	config := &packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule, Dir: dir, Env: release.Go(dir).Env}
	loaded, err := packages.Load(config, patterns...)
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(loaded), len(patterns))
	module := &apidiff.Module{}
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		adoptAliased(p.Types)
		module.Path = p.Module.Path
		module.Packages = append(module.Packages, p.Types)
	}
	return module
}

// adoptAliased makes each internal type that a package exports through an alias count as declared there.
// Users can name such a type in no other way, but apidiff would call the move a break, and not look inside it.
func adoptAliased(public *types.Package) {
	for _, name := range public.Scope().Names() {
		alias, ok := public.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.Exported() || !alias.IsAlias() {
			continue
		}
		named, ok := types.Unalias(alias.Type()).(*types.Named)
		if ok && named.Obj().Pkg() != nil && slices.Contains(strings.Split(named.Obj().Pkg().Path(), "/"), "internal") {
			*named.Obj() = *types.NewTypeName(alias.Pos(), public, name, named)
		}
	}
}

func TestBrokenGoAPIsAreNoticed(t *testing.T) {
	t.Parallel()
	const (
		declared = `
			type Gap struct{ Image string }
			type Coverage struct{ Gaps []Gap }
			func (*Coverage) Up() bool { return true }`
		read    = "\nfunc Read() *Coverage { return nil }"
		aliased = "import \"example.test/vault/internal/moved\"\ntype Gap = moved.Gap\ntype Coverage = moved.Coverage" + read
	)
	load := func(public, internal string) *apidiff.Module {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, fstest.MapFS{
			"go.mod":                  {Data: []byte("module example.test/vault\ngo 1.26\n")},
			"public/public.go":        {Data: []byte("package public\n" + public)},
			"internal/moved/moved.go": {Data: []byte("package moved\n" + internal)},
		}))
		return loadAPI(t, dir, "./public")
	}
	inPlace, moved := load(declared+read, ""), load(aliased, declared)
	for _, c := range []struct{ name, public, internal, says string }{
		{"an addition", declared + read + "\nfunc More() {}", "", ""},
		{"a move behind aliases", aliased, declared, ""},
		{"a lost function", declared, "", "Read: removed"},
		{"a changed field", strings.Replace(declared, "string", "int", 1) + read, "", "Gap.Image: changed"},
		{"a lost field behind an alias", aliased, strings.Replace(declared, "Image", "Name", 1), "Gap.Image: removed"},
		{"a lost method behind an alias", aliased, strings.Replace(declared, "Up", "Ready", 1), "Up: removed"},
	} {
		after := load(c.public, c.internal)
		assertSays(t, c.says, apiBreaks(inPlace, after), c.name)
		assertSays(t, c.says, apiBreaks(moved, after), c.name+", after a release with aliases")
	}
}
