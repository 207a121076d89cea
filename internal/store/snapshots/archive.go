package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
)

var (
	unsafeInFileName  = regexp.MustCompile(`[^a-z0-9.-]+`)
	reservedDirectory = regexp.MustCompile(`^(?i)(docker|imagevault)(/|$)`)
	errUploadEnded    = errors.New("the upload has ended")
)

// checkArchives rejects a directory for archives that is outside the store, or among the store's own keys.
func (s Snapshot) checkArchives() error {
	if s.Archives != "" && (!fs.ValidPath(s.Archives) || s.Archives == "." || reservedDirectory.MatchString(s.Archives)) {
		return backend.Errorf(backend.InvalidSettings, "archives cannot go in %q: choose a path inside the store, and outside docker and imagevault", s.Archives)
	}
	return nil
}

// archiveSuffix distinguishes a snapshot's tars from those of other snapshots of the same name, which
// share its directory.
func (s Snapshot) archiveSuffix() string { return "-" + layout.Hash(s.Holder)[:12] + ".tar" }

// PutArchive streams an image's tar of a known size into the store, unless it is there already, and
// returns its key.
func PutArchive(ctx context.Context, s *store.Store, snapshot Snapshot, image Image, size int64, write func(io.Writer) error) (string, error) {
	if err := snapshot.checkArchives(); err != nil {
		return "", err
	}
	name := image.Reference.String()
	key := fmt.Sprintf("%s/%.150s-%.20s%s", snapshot.Archives, unsafeInFileName.ReplaceAllString(strings.ToLower(name), "_"),
		layout.Hash(name+" "+image.Digest.String()), snapshot.archiveSuffix())
	return key, putStream(ctx, s.Backend(), key, size, write)
}

// putStream uploads what write produces, unless an object of that size exists at key.
func putStream(ctx context.Context, b backend.Backend, key string, size int64, write func(io.Writer) error) error {
	if stored, err := b.Size(ctx, key); err != nil && !store.Lacks(err) || err == nil && stored == size {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.CloseWithError(errUploadEnded)
	go func() { writer.CloseWithError(write(writer)) }()
	upload, err := b.Begin(ctx, key, backend.PartSize(size))
	if err != nil {
		return err
	}
	return backend.Finish(ctx, upload, uploadStream(ctx, upload, reader, size))
}

// uploadStream keeps one part in memory at a time. It reads the stream to its end, because the writer's
// error may come after the last byte.
func uploadStream(ctx context.Context, upload backend.Upload, stream io.Reader, size int64) error {
	buffer := make([]byte, min(size, backend.PartSize(size)))
	for index, left := 0, size; left > 0; index++ {
		part := buffer[:min(left, int64(len(buffer)))]
		left -= int64(len(part))
		if _, err := io.ReadFull(stream, part); err != nil {
			return err
		}
		if err := upload.WritePart(ctx, index, part); err != nil {
			return err
		}
	}
	extra, err := io.Copy(io.Discard, stream)
	if err == nil && extra > 0 {
		return fmt.Errorf("the archive has %d bytes more than planned", extra)
	}
	return err
}

func removeArchives(ctx context.Context, s *store.Store, snapshot Snapshot) error {
	if err := snapshot.checkArchives(); err != nil || snapshot.Archives == "" {
		return err
	}
	return deleteMatching(ctx, s.Backend(), snapshot.Archives+"/", func(key string) bool { return strings.HasSuffix(key, snapshot.archiveSuffix()) })
}
