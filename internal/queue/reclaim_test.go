package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/imageref"
)

func itemOf(registry string, c class) Item {
	return Item{Image: capturedIn(registry, 0), Ref: imageref.Ref{Host: registry}, class: c}
}

func TestWhichJobYieldsItsSlot(t *testing.T) {
	now := time.Now()
	job := func(name, registry string, turns int) Occupant {
		return Occupant{Job: name, Registry: registry, Since: now.Add(-time.Duration(turns) * Turn)}
	}
	stalled := func(o Occupant) Occupant { o.Stalled = true; return o }
	for name, c := range map[string]struct {
		occupants []Occupant
		waiting   Item
		displaced Displacements
		stopped   string
	}{
		"the newest of several":           {[]Occupant{job("old", "a", 9), job("new", "a", 1), job("other", "c", 9)}, itemOf("b", firstTry), nil, "new"},
		"not for its own registry":        {[]Occupant{job("old", "a", 9), job("new", "a", 1)}, itemOf("a", awaited), nil, ""},
		"not before its turn is over":     {[]Occupant{job("old", "a", 9), job("new", "a", 0)}, itemOf("b", awaited), nil, ""},
		"not before it runs":              {[]Occupant{{Job: "new", Registry: "a"}, job("old", "a", 9)}, itemOf("b", awaited), nil, ""},
		"not for a plain retry":           {[]Occupant{job("old", "a", 9), job("new", "a", 1)}, itemOf("b", plainRetry), nil, ""},
		"a stalled one for any image":     {[]Occupant{job("busy", "a", 9), stalled(job("stalled", "c", 1))}, itemOf("b", plainRetry), nil, "stalled"},
		"not one of several registries":   {[]Occupant{job("one", "a", 9), job("other", "c", 9)}, itemOf("b", awaited), nil, ""},
		"the only one":                    {[]Occupant{job("only", "a", 1)}, itemOf("b", awaited), nil, "only"},
		"not within its doubled turn":     {[]Occupant{job("only", "a", 3)}, itemOf("b", awaited), Displacements{"a": 2}, ""},
		"after its doubled turn":          {[]Occupant{job("only", "a", 4)}, itemOf("b", awaited), Displacements{"a": 2}, "only"},
		"stalling earns no longer turn":   {[]Occupant{stalled(job("only", "a", 1))}, itemOf("b", awaited), Displacements{"a": 2}, "only"},
		"two stalled ones swap ever less": {[]Occupant{stalled(job("only", "a", 1))}, itemOf("b", awaited), Displacements{"a": 1, "b": 1}, ""},
	} {
		if c.displaced == nil {
			c.displaced = Displacements{}
		}
		stopped, batch := Reclaim([]Item{c.waiting}, c.occupants, c.displaced, MaxBatch, now)
		assert.Equal(t, c.stopped, stopped, name)
		assert.Equal(t, c.stopped != "", len(batch) == 1, name)
	}
}

func TestLosingItsOnlyJobCountsForARegistry(t *testing.T) {
	now, displaced := time.Now(), Displacements{"gone": 3}
	Reclaim([]Item{itemOf("b", awaited)}, []Occupant{{Job: "only", Registry: "a", Since: now.Add(-Turn)}}, displaced, MaxBatch, now)
	require.Equal(t, Displacements{"a": 1}, displaced)
}

func TestLastSlotGoesToARegistryWithoutAJob(t *testing.T) {
	shares := NewShares()
	shares.RegistryOf["running"] = "slow"
	batches := Batches([]Item{itemOf("slow", awaited), itemOf("healthy", awaited)}, shares, 1, 1, MaxBatch, time.Now())
	require.Len(t, batches, 1)
	require.Equal(t, []string{"healthy0"}, namesOf(batches[0]))
}
