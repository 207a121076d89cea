package inventory

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"unique"

	"k8s.io/apimachinery/pkg/util/sets"
)

// maxLabelBytes is the size up to which all of an object's labels are kept.
const maxLabelBytes = 1024

// labelSet holds an object's labels in one string, which all objects with the same labels share.
type labelSet struct {
	// text has "key=value," for each label. The API server allows neither sign in a key or a value.
	text unique.Handle[string]
	// only is nil unless the object has too many labels to keep. It then has the keys that were looked for.
	only *sets.Set[string]
}

func newLabelSet(labels map[string]string) labelSet {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text = append(append(append(append(text, key...), '='), labels[key]...), ',')
	}
	return labelSet{text: unique.Make(string(text))}
}

// Lookup implements labels.Labels.
func (l labelSet) Lookup(key string) (string, bool) {
	if l == (labelSet{}) {
		return "", false
	}
	for label := range strings.SplitSeq(l.text.Value(), ",") {
		if name, value, found := strings.Cut(label, "="); found && name == key {
			return value, true
		}
	}
	return "", false
}

// Has implements labels.Labels.
func (l labelSet) Has(key string) bool {
	_, found := l.Lookup(key)
	return found
}

// Get implements labels.Labels.
func (l labelSet) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// knows is false if the object may have had one of these keys, and its label was not kept.
func (l labelSet) knows(keys []string) bool { return l.only == nil || l.only.HasAll(keys...) }

// labelFilter keeps, of an object with very many labels, only those that policies select by.
type labelFilter struct {
	mutex sync.Mutex
	// keys is replaced whole on each change, because label sets refer to it.
	keys *sets.Set[string]
	// dropped is true if a label was dropped since the keys last changed.
	dropped bool
}

func newLabelFilter() *labelFilter { return &labelFilter{keys: &sets.Set[string]{}} }

// apply keeps every label if the filter is nil.
func (f *labelFilter) apply(labels map[string]string) labelSet {
	size := 0
	for key, value := range labels {
		size += len(key) + len(value) + len("=,")
	}
	if f == nil || size <= maxLabelBytes {
		return newLabelSet(labels)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.dropped = true
	wanted := map[string]string{}
	for key := range *f.keys {
		if value, found := labels[key]; found {
			wanted[key] = value
		}
	}
	return labelSet{newLabelSet(wanted).text, f.keys}
}

// keep adds keys, and reports whether labels with one of them may have been dropped already.
func (f *labelFilter) keep(keys []string) (missed bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.keys.HasAll(keys...) {
		return false
	}
	f.keys = new(f.keys.Clone().Insert(keys...))
	missed, f.dropped = f.dropped, false
	return missed
}
