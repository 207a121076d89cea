package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kustomize"
	"github.com/imagevault/imagevault/internal/naming"
	"github.com/imagevault/imagevault/internal/selection"
	"github.com/imagevault/imagevault/internal/target"
	"github.com/imagevault/imagevault/internal/transfer"
)

// pushRun is a restore to registries, in which every image has its new name.
type pushRun struct {
	restoreRun
	targets map[imageref.Ref]imageref.Ref
}

// restoreFunc restores one image.
type restoreFunc func(imageref.Ref) (transfer.Restored, error)

func (f *restoreFlags) toRegistries(ctx context.Context, r restoreRun, rules naming.Rules) error {
	for _, mapping := range rules.Unused(r.refs) {
		r.progress.Printf("--map %s matches none of the images", mapping.From)
	}
	targets, err := rules.Targets(r.refs)
	if err != nil {
		return fmt.Errorf("nothing was pushed, because of these names:\n%w", err)
	}
	p := pushRun{r, targets}
	options := distribution.Options{PlainHTTP: f.names.plainHTTP(rules), MaxWait: maxRegistryWait}
	switch {
	case f.output == kustomizeOutput && f.dryRun:
		return p.printKustomize(ctx, "finding", p.finder(ctx))
	case f.output == kustomizeOutput:
		return p.printKustomize(ctx, "restoring", p.pusher(ctx, options))
	case f.dryRun:
		return p.listRepositories()
	}
	_, err = p.each(ctx, "restoring", p.pusher(ctx, options))
	return err
}

func (p pushRun) pusher(ctx context.Context, options distribution.Options) restoreFunc {
	restorer := &transfer.Restorer{Store: p.store, Target: target.NewClient(options)}
	p.track(&restorer.Traffic)
	keychain := loadKeychain(p.progress)
	return func(ref imageref.Ref) (transfer.Restored, error) {
		credentials, skipped := keychain.Lookup(ctx, p.targets[ref])
		restored, err := restorer.Restore(ctx, p.source(ref), p.targets[ref], credentials)
		return restored, withSkippedCredentials(err, skipped)
	}
}

// finder stands in for the pusher in a dry run.
func (p pushRun) finder(ctx context.Context) restoreFunc {
	return func(ref imageref.Ref) (transfer.Restored, error) {
		found, err := p.index.Find(ctx, p.source(ref))
		if err != nil {
			return transfer.Restored{}, err
		}
		return transfer.Restored{Name: p.targets[ref].String(), Digest: found.Root.Digest}, nil
	}
}

// each restores every image, and returns the digests of those that succeeded.
func (p pushRun) each(ctx context.Context, doing string, restore restoreFunc) (map[imageref.Ref]digest.Digest, error) {
	var mutex sync.Mutex
	digests := map[imageref.Ref]digest.Digest{}
	err := p.run(ctx, doing, func(ref imageref.Ref) (string, error) {
		restored, err := restore(ref)
		if err != nil {
			return "", err
		}
		p.reportDispute(ref, restored.Digest)
		if restored.TrimmedFrom != "" {
			p.progress.Printf("%s: the registry refuses index %s, some of whose children were lost before it was stored; "+
				"the tag has an index of the others, with a new digest", restored.Name, restored.TrimmedFrom)
		}
		for _, old := range restored.Replaced {
			p.progress.Printf("%s: replaced the tag %s, which pointed to %s; signatures that only that manifest has are no longer found", restored.Name, old.Tag, old.Digest)
		}
		mutex.Lock()
		defer mutex.Unlock()
		digests[ref] = restored.Digest
		return fmt.Sprintf("%s %s", restored.Name, restored.Digest), nil
	})
	return digests, err
}

// printKustomize restores the images with their results on stderr, and prints the block for those that succeeded.
func (p pushRun) printKustomize(ctx context.Context, doing string, restore restoreFunc) error {
	stored, err := selection.Beside(ctx, p.store, p.refs)
	if err != nil {
		return err
	}
	plan, err := kustomize.NewPlan(p.targets, stored)
	if err != nil {
		return fmt.Errorf("nothing was pushed: %w", err)
	}
	stdout := p.results.Writer()
	p.results = p.progress
	digests, failures := p.each(ctx, doing, restore)
	block, err := plan.Block(digests)
	if err == nil {
		_, err = stdout.Write(block)
	}
	return errors.Join(failures, err)
}

// listRepositories prints the target repositories, for registries where they must be created before a
// push.
func (p pushRun) listRepositories() error {
	var repositories []string
	for _, ref := range p.refs {
		repositories = append(repositories, p.targets[ref].Repository())
		p.reportDispute(ref, "the digest that was exported last")
	}
	slices.Sort(repositories)
	for _, repository := range slices.Compact(repositories) {
		p.results.Print(repository)
	}
	if p.invalid > 0 {
		return fmt.Errorf("%d of the names chose no image", p.invalid)
	}
	return nil
}
