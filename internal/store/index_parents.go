package store

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// parentSearch has the readable holds of a repository, grouped by Hold.Scope. The groups and the holds in
// each are newest first.
type parentSearch struct {
	groups []holdGroup
	damage error
}

type holdGroup struct {
	scope string
	holds []Hold
}

// Parents is like Store.Holds, but only for the holds that reach ref's digest. It reads every hold of the
// repository, since no key shows what an image contains.
func (x *HoldIndex) Parents(ctx context.Context, ref imageref.Ref) (parents []Hold, _ error) {
	damage, err := x.eachParent(ctx, ref, func(holds []Hold) bool {
		parents = append(parents, holds...)
		return true
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(parents, byReference)
	return parents, damage
}

// eachParent calls visit with each group of holds that reaches ref's digest, until that returns false.
func (x *HoldIndex) eachParent(ctx context.Context, ref imageref.Ref, visit func([]Hold) bool) (damage, _ error) {
	search, err := x.parents.get(ref.Repository(), func() (*parentSearch, error) {
		holds, err := x.store.HoldsBeside(ctx, ref)
		return &parentSearch{groupByScope(holds), err}, ignoreDamage(err)
	})
	if err != nil {
		return nil, err
	}
	for _, group := range search.groups {
		reached, err := x.manifests.get(group.scope, func() (map[digest.Digest]bool, error) {
			// Damage elsewhere in the hold does not hide what can still be reached.
			contents, err := x.store.Reach(ctx, group.holds[0])
			reached := map[digest.Digest]bool{}
			for _, m := range contents.Manifests {
				reached[m.Digest] = true
			}
			return reached, ignoreDamage(err)
		})
		if err != nil {
			return nil, err
		}
		if reached[ref.Digest] && !visit(group.holds) {
			break
		}
	}
	return search.damage, nil
}

func groupByScope(holds []Hold) (groups []holdGroup) {
	slices.SortFunc(holds, newestFirst)
	position := map[string]int{}
	for _, hold := range holds {
		scope := hold.Scope()
		if _, seen := position[scope]; !seen {
			position[scope] = len(groups)
			groups = append(groups, holdGroup{scope: scope})
		}
		group := &groups[position[scope]]
		group.holds = append(group.holds, hold)
	}
	return groups
}
