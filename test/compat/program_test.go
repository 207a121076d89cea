package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/release"
)

// description is what testdata/describe.go prints.
type description struct {
	Commands map[string]map[string]flag
	// Metrics has the labels of each.
	Metrics map[string][]string
}

type flag struct {
	Shorthand, Type, Default string
	// Bare is the value of a flag that is given without one.
	Bare     string
	Required bool
}

func TestCommandsFlagsAndMetricsRemain(t *testing.T) {
	t.Parallel()
	last := release.Last(t)
	server := kubetest.Start(t)
	before, after := describe(t, last, server), describe(t, checkout(t), server)
	require.NotEmpty(t, before.Commands["imagevault export"])
	require.NotEmpty(t, before.Metrics)
	assert.Empty(t, commandBreaks(before, after))
	assert.Empty(t, metricBreaks(before, after))
}

func describe(t *testing.T, tree release.Tree, server *kubetest.Server) description {
	added, err := filepath.Abs("testdata/describe.go")
	require.NoError(t, err)
	// The name puts its init after the program's own.
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(tree.Source, "cmd/imagevault/zz_describe.go"): added}})
	require.NoError(t, err)
	overlayFile := filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(overlayFile, overlay, 0o600))
	access, err := json.Marshal(map[string]any{"Host": server.Config.Host, "TLS": server.Config.TLSClientConfig})
	require.NoError(t, err)

	cmd := release.Go(tree.Source, "run", "-overlay", overlayFile, "./cmd/imagevault")
	cmd.Stdin = bytes.NewReader(access)
	return decode[description](t, outputOf(t, cmd))
}

func commandBreaks(before, after description) (breaks []string) {
	for _, command := range sortedKeys(before.Commands) {
		oldFlags := before.Commands[command]
		newFlags, kept := after.Commands[command]
		if !kept {
			breaks = append(breaks, command+" is gone")
			continue
		}
		for _, name := range sortedKeys(oldFlags) {
			if current, kept := newFlags[name]; !kept {
				breaks = append(breaks, fmt.Sprintf("%s --%s is gone", command, name))
			} else if !current.standsFor(oldFlags[name]) {
				breaks = append(breaks, fmt.Sprintf("%s --%s changed from %+v to %+v", command, name, oldFlags[name], current))
			}
		}
		for _, name := range sortedKeys(newFlags) {
			if newFlags[name].Required && !oldFlags[name].Required {
				breaks = append(breaks, fmt.Sprintf("%s --%s is now required", command, name))
			}
		}
	}
	return breaks
}

func (f flag) standsFor(old flag) bool {
	return f.Type == old.Type && f.Default == old.Default && f.Bare == old.Bare && (old.Shorthand == "" || f.Shorthand == old.Shorthand)
}

func metricBreaks(before, after description) (breaks []string) {
	for _, metric := range sortedKeys(before.Metrics) {
		labels, kept := after.Metrics[metric]
		if !kept {
			breaks = append(breaks, metric+" is gone")
			continue
		}
		for _, label := range before.Metrics[metric] {
			if !slices.Contains(labels, label) {
				breaks = append(breaks, metric+" has lost the label "+label)
			}
		}
	}
	return breaks
}

func TestBrokenCommandsAreNoticed(t *testing.T) {
	before := decode[description](t, []byte(`commands: {list: {output: {shorthand: o, type: string, default: table}}}`))
	for after, says := range map[string]string{
		`{list: {output: {shorthand: o, type: string, default: table}, wide: {}}, more: {}}`: "",
		`{}`:         "list is gone",
		`{list: {}}`: "list --output is gone",
		`{list: {output: {type: string, default: table}}}`:                                       "--output changed",
		`{list: {output: {shorthand: o, type: stringSlice, default: table}}}`:                    "--output changed",
		`{list: {output: {shorthand: o, type: string, default: json}}}`:                          "--output changed",
		`{list: {output: {shorthand: o, type: string, default: table, bare: json}}}`:             "--output changed",
		`{list: {output: {shorthand: o, type: string, default: table}, wide: {required: true}}}`: "--wide is now required",
	} {
		assertSays(t, says, commandBreaks(before, decode[description](t, []byte("commands: "+after))), after)
	}
}

func TestBrokenMetricsAreNoticed(t *testing.T) {
	before := decode[description](t, []byte(`metrics: {images: [store, phase], rescued: null}`))
	for after, says := range map[string]string{
		`{images: [phase, store, more], rescued: null, more: null}`: "",
		`{images: [store, phase]}`:                                  "rescued is gone",
		`{images: [store, state], rescued: null}`:                   "images has lost the label phase",
	} {
		assertSays(t, says, metricBreaks(before, decode[description](t, []byte("metrics: "+after))), after)
	}
}
