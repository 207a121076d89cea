package imagelist

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/imagevault/imagevault/internal/imagefield"
)

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

func isKustomization(path string) bool {
	return slices.Contains(kustomizationNames, filepath.Base(path))
}

// kustomizationIn returns the path of a directory's kustomization, or "".
func kustomizationIn(directory string) string {
	for _, name := range kustomizationNames {
		if path := filepath.Join(directory, name); isRegular(path) {
			return path
		}
	}
	return ""
}

// kustomization has the fields that affect images. They are nodes, for their line numbers.
type kustomization struct {
	Resources      []yaml.Node `yaml:"resources"`
	Bases          []yaml.Node `yaml:"bases"`
	Components     []yaml.Node `yaml:"components"`
	HelmCharts     []yaml.Node `yaml:"helmCharts"`
	StrategicMerge []yaml.Node `yaml:"patchesStrategicMerge"`
	Patches        []struct {
		Path  yaml.Node `yaml:"path"`
		Patch yaml.Node `yaml:"patch"`
	} `yaml:"patches"`
	Images []yaml.Node `yaml:"images"`
}

// kustomization adds a kustomization's images to entries, and applies its overrides to them all. Only a component is
// given entries. Patches are not applied: an image in one counts beside the one that it replaces.
func (r *reader) kustomization(path string, entries []Entry) []Entry {
	id := realPath(path)
	r.open[id] = true
	defer delete(r.open, id)
	k, own := loadKustomization(path)
	r.cost += len(own) + len(k.Images)
	for _, resource := range slices.Concat(k.Resources, k.Bases) {
		entries = r.include(path, resource, entries, false)
	}
	for _, component := range k.Components {
		entries = r.include(path, component, entries, true)
	}
	patches := k.StrategicMerge
	for _, patch := range k.Patches {
		patches = append(patches, patch.Path, patch.Patch)
	}
	for _, patch := range patches {
		if strings.Contains(patch.Value, ": ") {
			entries = append(entries, inlinePatch(path, patch)...)
		} else if patch.Value != "" {
			entries = r.include(path, patch, entries, false)
		}
	}
	for _, chart := range k.HelmCharts {
		entries = append(entries, Entry{File: path, Line: chart.Line, Warning: "this Helm chart is not read: " + renderHint})
	}
	for _, node := range k.Images {
		var override imagefield.Override
		if err := node.Decode(&override); err != nil {
			entries = append(entries, Entry{File: path, Line: node.Line, Err: errors.New("want name, with newName, newTag or digest")})
			continue
		}
		own = slices.DeleteFunc(own, func(entry Entry) bool { return entry.Err == nil && entry.Image == override.Complete() })
		entries = applyOverride(entries, override, Entry{File: path, Line: node.Line, inContainer: true})
	}
	entries = append(entries, own...)
	for i := range entries {
		entries[i].Kustomized = true
		entries[i].Owner = nil
	}
	return entries
}

const renderHint = "pipe kustomize build into -f -"

// loadKustomization also returns what the file has when it is read like any other.
func loadKustomization(path string) (k kustomization, own []Entry) {
	text, err := readTextFile(path)
	if err == nil {
		own, err = parseFile(path, text)
	}
	if err != nil && !errors.Is(err, ErrUnknownFormat) {
		return k, []Entry{unreadable(path, err)}
	}
	if countMarks(text) > maxMarks || slices.ContainsFunc(own, func(entry Entry) bool { return entry.Err != nil }) {
		return k, own
	}
	if yaml.Unmarshal([]byte(text), &k) != nil {
		own = append(own, Entry{File: path, Err: errors.New("it is not a valid kustomization: kustomize build says why")})
	}
	return k, own
}

// includeCost is the cost of an include, in entries. It soon ends kustomizations that include each other many times.
const includeCost = 10

// include adds what a kustomization names by its path.
func (r *reader) include(from string, name yaml.Node, entries []Entry, isComponent bool) []Entry {
	if r.cost += includeCost; r.exhausted() {
		return nil
	}
	path := name.Value
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(from), path)
	}
	nested := kustomizationIn(path)
	if nested != "" {
		path = nested
	}
	id := realPath(path)
	switch {
	case !isRegular(path):
		warning := fmt.Sprintf("%.200q is not read, since it is not a local file or kustomization: %s", name.Value, renderHint)
		return append(entries, Entry{File: from, Line: name.Line, Warning: warning})
	case r.open[id]:
		return append(entries, Entry{File: from, Line: name.Line, Err: errors.New("the kustomization includes itself")})
	}
	r.included[id] = true
	switch {
	case nested == "":
		return append(entries, r.manifests(path)...)
	case isComponent:
		return r.kustomization(path, entries)
	}
	return append(entries, r.kustomization(path, nil)...)
}

// inlinePatch returns the image fields of a patch. Its guesses are among those of the kustomization itself.
func inlinePatch(path string, patch yaml.Node) (entries []Entry) {
	for _, entry := range readDocument(patch.Value) {
		if entry.Err == nil && !entry.Guess {
			entry.File = path
			if patch.Style&yaml.LiteralStyle == 0 {
				entry.Line = 0
			}
			entry.Line += patch.Line
			entries = append(entries, entry)
		}
	}
	return entries
}

// applyOverride rewrites the containers' images that match, which then have the override's place. If none does, the
// override's own image is added, since it may be meant for something that was not read.
func applyOverride(entries []Entry, override imagefield.Override, place Entry) []Entry {
	matches, matched := override.Matcher(), false
	for i, entry := range entries {
		if entry.inContainer && matches(entry.Image) {
			matched = true
			entries[i] = place
			entries[i].Image = override.Apply(entry.Image)
		}
	}
	if place.Image = override.Complete(); !matched && place.Image != "" {
		entries = append(entries, place)
	}
	return entries
}
