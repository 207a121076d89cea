package store

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
)

// Commit finishes an image whose blobs are stored and linked. It writes each thing before whatever
// points to it, and the hold last, so a crash leaves nothing that dangles. The hold replaces the one
// that Held returns, so the image must have all that that one keeps.
func (s *Store) Commit(ctx context.Context, ref imageref.Ref, image Image, holder string) (hold Hold, err error) {
	err = s.Write(ctx, func(ctx context.Context) error {
		hold, err = s.commit(ctx, ref, image, holder)
		return err
	})
	return hold, err
}

func (s *Store) commit(ctx context.Context, ref imageref.Ref, image Image, holder string) (Hold, error) {
	hold := Hold{Reference: ref, Digest: image.Root.Digest, Holder: holder, Public: image.Public}
	contents, err := s.prepare(ctx, &hold, image)
	if err != nil {
		return Hold{}, err
	}
	hold.Platforms, err = image.Platforms(func(config ocispec.Descriptor) (io.ReadCloser, error) { return s.OpenBlob(ctx, config) })
	if err != nil {
		return Hold{}, err
	}
	err = commitHold(ctx, s, hold, contents, func() error {
		hold.Time = time.Now().UTC()
		data, err := encode(hold)
		if err != nil {
			return err
		}
		return s.put(ctx, holdKey(hold), data)
	})
	if err != nil {
		return Hold{}, err
	}
	return hold, nil
}

// prepare makes the hold describe the image, and returns what it is to keep.
func (s *Store) prepare(ctx context.Context, hold *Hold, image Image) (Contents, error) {
	lists, err := listReferrers(image.Attached)
	if err != nil {
		return Contents{}, err
	}
	image.Attached = slices.Concat(image.Attached, lists)
	contents := image.Contents(hold.Reference)
	hold.Size, hold.Omitted, hold.Attachments = contents.Size(), image.Omitted, nil
	for _, attached := range image.Attached {
		hold.Attachments = append(hold.Attachments, attached.Attachment)
	}
	// An export can take long, and the store may have been emptied since its first blob was written.
	return contents, s.checkBlobs(ctx, hold.Reference, contents.Blobs)
}

// listReferrers makes each subject's fallback tag, the only way that a stock registry shows referrers.
func listReferrers(attached []Attached) (lists []Attached, err error) {
	referrers := map[digest.Digest][]*manifest.Manifest{}
	for _, a := range attached {
		if a.Tag == "" {
			referrers[a.Subject] = append(referrers[a.Subject], a.Root)
		}
	}
	for _, subject := range slices.Sorted(maps.Keys(referrers)) {
		list, err := manifest.ListReferrers(referrers[subject])
		if err != nil {
			return nil, err
		}
		lists = append(lists, Attached{manifest.Attachment{Subject: subject, Digest: list.Digest, Tag: manifest.FallbackTag(subject)}, manifest.Alone(list)})
	}
	return lists, nil
}

func (s *Store) putContents(ctx context.Context, ref imageref.Ref, contents Contents) error {
	if err := s.putManifests(ctx, ref, contents.Manifests); err != nil {
		return err
	}
	return s.putTags(ctx, ref, contents.Tags)
}

// putManifests writes in rounds, each manifest in a later one than its children.
func (s *Store) putManifests(ctx context.Context, ref imageref.Ref, childrenFirst []*manifest.Manifest) error {
	var rounds [][]*manifest.Manifest
	after := map[digest.Digest]int{}
	for _, m := range childrenFirst {
		round := 0
		for _, child := range m.Children {
			round = max(round, after[child.Digest])
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round], after[m.Digest] = append(rounds[round], m), round+1
	}
	for _, round := range rounds {
		err := inParallel(ctx, len(round), func(ctx context.Context, i int) error { return s.putManifest(ctx, ref, round[i]) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) putManifest(ctx context.Context, ref imageref.Ref, m *manifest.Manifest) error {
	return s.ensure(ctx, entry{blobKey(m.Digest), m.Body}, entry{revisionKey(ref, m.Digest), []byte(m.Digest)})
}

func (s *Store) putTags(ctx context.Context, ref imageref.Ref, tags map[string]digest.Digest) error {
	names := slices.Collect(maps.Keys(tags))
	return inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		tagged, d := withTag(ref, names[i]), tags[names[i]]
		return s.ensure(ctx, entry{tagHistoryKey(tagged, d), []byte(d)}, entry{tagKey(tagged), []byte(d)})
	})
}
