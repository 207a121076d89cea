package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"
)

var (
	unfitForFile  = regexp.MustCompile(`[^a-z0-9.-]+`)
	ownDirectory  = regexp.MustCompile(`^(?i)(docker|imagevault)(/|$)`)
	errUploadOver = errors.New("the upload has ended")
)

// CheckArchives refuses a directory of archives that is outside the store or among its own keys.
func (s Snapshot) CheckArchives() error {
	if s.Archives != "" && (!fs.ValidPath(s.Archives) || s.Archives == "." || ownDirectory.MatchString(s.Archives)) {
		return failure(InvalidSettings, "archives cannot go in %q: choose a path inside the store, and outside docker and imagevault", s.Archives)
	}
	return nil
}

// archiveSuffix tells a snapshot's tars from those of a namesake, which share its directory.
func (s Snapshot) archiveSuffix() string { return "-" + shortHash(s.Holder)[:12] + ".tar" }

// PutArchive streams an image's tar of a known size into the store, unless it is there, and returns its key.
func (s *Store) PutArchive(ctx context.Context, snapshot Snapshot, image SnapshotImage, size int64, write func(io.Writer) error) (string, error) {
	if err := snapshot.CheckArchives(); err != nil {
		return "", err
	}
	name := image.Reference.String()
	key := fmt.Sprintf("%s/%.150s-%.20s%s", snapshot.Archives, unfitForFile.ReplaceAllString(strings.ToLower(name), "_"),
		shortHash(name+" "+image.Digest.String()), snapshot.archiveSuffix())
	return key, putStream(ctx, s.backend, key, size, write)
}

// putStream writes an object unless one of that size is there.
func putStream(ctx context.Context, backend Backend, key string, size int64, write func(io.Writer) error) error {
	if stored, err := backend.Size(ctx, key); err != nil && !Lacks(err) || err == nil && stored == size {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.CloseWithError(errUploadOver)
	go func() { writer.CloseWithError(write(writer)) }()
	upload, err := backend.Begin(ctx, key, partSize(size))
	if err != nil {
		return err
	}
	return finish(ctx, upload, uploadStream(ctx, upload, reader, size))
}

// uploadStream has one part in memory. It reads on to the stream's end, which may be an error.
func uploadStream(ctx context.Context, upload Upload, stream io.Reader, size int64) error {
	buffer := make([]byte, min(size, partSize(size)))
	for index, left := 0, size; left > 0; index, left = index+1, left-int64(len(buffer)) {
		part := buffer[:min(left, int64(len(buffer)))]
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

func (s *Store) removeArchives(ctx context.Context, snapshot Snapshot) error {
	if err := snapshot.CheckArchives(); err != nil || snapshot.Archives == "" {
		return err
	}
	return s.deleteWhere(ctx, snapshot.Archives+"/", func(key string) bool { return strings.HasSuffix(key, snapshot.archiveSuffix()) })
}
