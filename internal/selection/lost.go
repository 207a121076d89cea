package selection

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/recovery"
	"github.com/imagevault/imagevault/internal/transfer"
)

// CheckForLost warns of the images that a restore or a copy will skip because they have lost their holds.
// It adds the tags that point to such an image to Refused, since they would silently get an earlier
// digest.
func (s *Selection) CheckForLost(ctx context.Context, from *store.Store, args []string, warnings io.Writer) error {
	const fix = "run imagevault recover, which needs no registry, and try again"
	unheld, err := unheldTags(ctx, from, *s)
	if err != nil {
		return err
	}
	s.Refused = map[imageref.Ref]error{}
	lost, err := lostAmong(ctx, from, args, *s, unheld)
	if err != nil {
		fmt.Fprintln(warnings, err)
		for tag, d := range unheld {
			s.Refused[tag] = fmt.Errorf("the tag points to %s, which has no hold: %w", d, err)
		}
	}
	for _, image := range lost {
		fmt.Fprintf(warnings, "%s has lost its hold and is left out: %s\n", image, fix)
		if unheld[image.Reference] == image.Digest {
			s.Refused[image.Reference] = fmt.Errorf("the tag points to %s, which has lost its hold: %s", image.Digest, fix)
		}
	}
	return nil
}

// unheldTags returns the selected tags that point to a digest which is not held under them, with that
// digest.
func unheldTags(ctx context.Context, s *store.Store, chosen Selection) (map[imageref.Ref]digest.Digest, error) {
	type image struct {
		ref    imageref.Ref
		digest digest.Digest
	}
	held := map[image]bool{}
	for _, hold := range chosen.Holds {
		held[image{hold.Reference, hold.Digest}] = true
	}
	tags := slices.DeleteFunc(slices.Clone(chosen.Refs), func(ref imageref.Ref) bool { return ref.Digest != "" })
	current := make([]digest.Digest, len(tags))
	failures := make([]error, len(tags))
	transfer.Each(ctx, tags, func(i int, tag imageref.Ref) { current[i], failures[i] = s.Tagged(ctx, tag) })
	unheld := map[imageref.Ref]digest.Digest{}
	for i, tag := range tags {
		if err := failures[i]; err != nil && !store.Lacks(err) {
			return nil, fmt.Errorf("cannot read the tag %s: %w", tag, err)
		} else if current[i] != "" && !held[image{tag, current[i]}] {
			unheld[tag] = current[i]
		}
	}
	return unheld, nil
}

// lostAmong returns the lost images that args name or the unheld tags point to. It skips the search, which
// lists the whole store, if every argument is a plain reference whose image is held.
func lostAmong(ctx context.Context, s *store.Store, args []string, chosen Selection, unheld map[imageref.Ref]digest.Digest) ([]recovery.LostImage, error) {
	if len(args) > 0 && len(chosen.Misses)+len(unheld) == 0 && !slices.ContainsFunc(args, isGlob) {
		return nil, nil
	}
	lost, err := recovery.LostImages(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("cannot look for images that have lost their holds: %w", err)
	}
	return slices.DeleteFunc(lost, func(image recovery.LostImage) bool {
		return len(args) > 0 && unheld[image.Reference] != image.Digest &&
			!slices.ContainsFunc(args, func(arg string) bool { return namesLostImage(arg, image) })
	}), nil
}

func namesLostImage(arg string, image recovery.LostImage) bool {
	if isGlob(arg) {
		glob, err := imageref.ParseGlob(arg)
		return err == nil && glob.Match(image.Reference)
	}
	ref, err := imageref.Parse(arg)
	return err == nil && (ref == image.Reference || ref.At(ref.Digest) == image.Reference.At(image.Digest))
}

// Lost returns the images that have lost their holds, among those that args name or the selected tags
// point to. If a part of the search fails, it returns what the rest found together with the error.
func (s Selection) Lost(ctx context.Context, from *store.Store, args []string) ([]recovery.LostImage, error) {
	unheld, tagsErr := unheldTags(ctx, from, s)
	lost, err := lostAmong(ctx, from, args, s, unheld)
	return lost, errors.Join(tagsErr, err)
}
