// Package kustomize writes the images block that points manifests at restored images. It does no I/O.
//
// The block is shaped by three properties of kustomize. It compares names as text, so each spelling needs an entry. It
// reads an entry's name as a regular expression, which any tag and digest may follow. And it applies each entry to the
// result of those before it.
package kustomize

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"github.com/imagevault/imagevault/internal/imageref"
)

// entry sets no tag and no digest, so that each image in a manifest keeps its own.
type entry struct {
	Name    string `yaml:"name"`
	NewName string `yaml:"newName"`
}

// Plan is the repositories that a restore renames.
type Plan struct {
	// moves are in an order in which none renames the result of an earlier one.
	moves []move
	// stored has the references that the store has, by repository.
	stored map[string][]imageref.Ref
	// names has every spelling of the stored repositories and of their new names, to check that a pattern matches no
	// other.
	names []string
}

type move struct{ from, to string }

// NewPlan takes each image's new name, and the references that the store has in the images' repositories. It fails if
// no block can express the renaming.
func NewPlan(targets map[imageref.Ref]imageref.Ref, stored []imageref.Ref) (*Plan, error) {
	plan := &Plan{stored: map[string][]imageref.Ref{}}
	for _, ref := range slices.AppendSeq(slices.Clone(stored), maps.Keys(targets)) {
		plan.stored[ref.Repository()] = append(plan.stored[ref.Repository()], ref)
	}
	for repository := range plan.stored {
		plan.names = append(plan.names, spellings(repository)...)
	}
	renamed := map[string]string{}
	for ref, target := range targets {
		if ref.Repository() != target.Repository() {
			renamed[ref.Repository()] = target.Repository()
		}
	}
	plan.names = slices.AppendSeq(plan.names, maps.Values(renamed))
	var err error
	plan.moves, err = order(renamed)
	return plan, err
}

// order puts the move out of a repository before the move into it.
func order(renamed map[string]string) (moves []move, err error) {
	chainLength := map[string]int{}
	for _, from := range slices.Sorted(maps.Keys(renamed)) {
		for to := renamed[from]; renamed[to] != ""; to = renamed[to] {
			if chainLength[from]++; chainLength[from] > len(renamed) {
				return nil, fmt.Errorf("%s takes the name of %s in a cycle of renames, which kustomize cannot follow", from, renamed[from])
			}
		}
		moves = append(moves, move{from, renamed[from]})
	}
	slices.SortStableFunc(moves, func(a, b move) int { return cmp.Compare(chainLength[a.from], chainLength[b.from]) })
	return moves, nil
}

// Block returns the YAML for the images that were restored, given with their digests. A repository is renamed as a
// whole, unless the store has more of it than was restored: then only the restored tags and digests are.
func (p *Plan) Block(restored map[imageref.Ref]digest.Digest) ([]byte, error) {
	entries := []entry{}
	for _, move := range p.moves {
		versions := versionsOf(p.stored[move.from], restored)
		for _, name := range spellings(move.from) {
			for _, version := range versions {
				entries = append(entries, entry{Name: repositoryPattern(name, p.names) + version, NewName: move.to})
			}
		}
	}
	var block bytes.Buffer
	encoder := yaml.NewEncoder(&block)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(map[string][]entry{"images": entries}); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return block.Bytes(), err
}
