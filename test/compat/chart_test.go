package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

// optionalParts turns on the parts of the chart without which some values have no effect.
const optionalParts = `{"image": {"repository": "imagevault"}, "serve": {"enabled": true}, "networkPolicy": {"enabled": true}, "monitoring": {"dashboard": true}}`

func TestChartValuesRemain(t *testing.T) {
	t.Parallel()
	last, chart := release.Last(t), checkout(t).Chart()
	assert.Empty(t, schemaBreaks("values", valuesSchema(t, last.Chart()), valuesSchema(t, chart)))

	for _, values := range append(filesLike(t, last.Source, "config/samples/*.yaml"), filepath.Join(last.Chart(), "values.yaml")) {
		_, err := render(t, chart, "{}", "--values", values, "--set", "image.repository=imagevault")
		assert.NoError(t, err, values)
	}
	assert.Empty(t, valueBreaks(t, chart, changedValues(t, last.Chart())))
}

func valuesSchema(t *testing.T, chart string) *schema {
	return decodeFile[*schema](t, chart, "values.schema.json")
}

// valueBreaks names the settings that a chart refuses or ignores. A schema alone would pass a value that no template reads.
func valueBreaks(t *testing.T, chart string, settings []string) (breaks []string) {
	require.NotEmpty(t, settings)
	usual, err := render(t, chart, optionalParts)
	require.NoError(t, err)
	for _, setting := range settings {
		if changed, err := render(t, chart, optionalParts, "--set-json", setting); err != nil {
			breaks = append(breaks, fmt.Sprintf("%s is refused: %v", setting, err))
		} else if changed == usual {
			breaks = append(breaks, setting+" has no effect")
		}
	}
	return breaks
}

func render(t *testing.T, chart, values string, flags ...string) (string, error) {
	var complaint bytes.Buffer
	helm := exec.Command(lab.Tool(t, "helm"), append([]string{"template", "imagevault", chart, "--values", "-"}, flags...)...)
	helm.Stdin = strings.NewReader(values)
	helm.Stderr = &complaint
	manifests, err := helm.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &complaint)
	}
	return string(manifests), nil
}

// changedValues returns a setting for each value of a chart, which differs from its default and from optionalParts.
func changedValues(t *testing.T, chart string) (settings []string) {
	var visit func(path []string, s *schema, usual, turnedOn any)
	visit = func(path []string, s *schema, usual, turnedOn any) {
		if len(s.Properties) == 0 {
			if turnedOn != nil {
				usual = turnedOn
			}
			value, err := json.Marshal(otherThan(usual, s))
			require.NoError(t, err)
			settings = append(settings, fmt.Sprintf("%s=%s", strings.Join(path, "."), value))
			return
		}
		defaults, _ := usual.(map[string]any)
		parts, _ := turnedOn.(map[string]any)
		for _, name := range sortedKeys(defaults) {
			require.Contains(t, s.Properties, name)
			visit(append(slices.Clip(path), name), s.Properties[name], defaults[name], parts[name])
		}
	}
	visit(nil, valuesSchema(t, chart), decodeFile[any](t, chart, "values.yaml"), decode[any](t, []byte(optionalParts)))
	return settings
}

func otherThan(usual any, s *schema) any {
	if len(s.Enum) > 0 {
		others := missing(s.Enum, []any{usual})
		return others[len(others)-1]
	}
	switch s.Type[0] {
	case "boolean":
		return usual != true
	case "integer":
		number, _ := usual.(float64)
		return number + 1
	case "object":
		return map[string]any{"name": "other"}
	case "array":
		return []any{otherThan(nil, s.Items)}
	}
	return "other"
}

func TestBrokenChartValuesAreNoticed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ file, from, to, says string }{
		{"templates/manager.yaml", "{{ .Values.replicas }}", "2", "replicas=3 has no effect"},
		{"values.schema.json", "\n    \"replicas\": {", "\n    \"replicas\": {\"maximum\": 2, ", "replicas=3 is refused"},
	} {
		chart := t.TempDir()
		require.NoError(t, os.CopyFS(chart, os.DirFS(release.Last(t).Chart())))
		path := filepath.Join(chart, c.file)
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(text, []byte(c.from), []byte(c.to)), 0o600))
		assertSays(t, c.says, valueBreaks(t, chart, []string{"replicas=3"}), c.file)
	}
}
