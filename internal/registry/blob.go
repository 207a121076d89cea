package registry

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
)

const (
	blobType = "application/octet-stream"
	// chunkBytes is all that one download keeps in memory.
	chunkBytes = 256 << 10
	// writeTimeout is how long a client may take over one chunk.
	writeTimeout = 2 * time.Minute
)

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

func (g *Registry) serveBlob(w http.ResponseWriter, r *http.Request, s *store.Store, repository imageref.Ref, target string) error {
	d, err := digest.Parse(target)
	if err != nil {
		return errDigest
	}
	blob, err := s.LinkedBlob(r.Context(), repository, d)
	if err != nil {
		return notFoundAs(err, errNoBlob)
	}
	part, satisfiable := requestedRange(r, blob)
	switch {
	case !satisfiable:
		w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", blob.Size))
		return errRange
	case r.Method == http.MethodHead:
		writeBlobHeader(w, blob, part)
		return nil
	}
	body, err := g.open(r, s, blob, part)
	if err != nil {
		return notFoundAs(err, errNoBlob)
	}
	defer body.Close()
	return g.stream(w, r, body, blob, part)
}

// open streams a blob or a range of it. A whole blob is checked against its digest. A range cannot be, so
// none is served of a blob that recently failed the check: a client would use it to resume the aborted
// download.
func (g *Registry) open(r *http.Request, s *store.Store, blob ocispec.Descriptor, part byteRange) (io.ReadCloser, error) {
	if part.length == blob.Size {
		return s.OpenBlob(r.Context(), blob)
	}
	if damage, known := g.damaged.get(blob.Digest); known {
		return nil, damage
	}
	return s.OpenBlobRange(r.Context(), blob.Digest, part.offset, part.length)
}

// stream sends body in chunks. It returns an error only if nothing has been sent yet. After that, it can
// only drop the connection.
func (g *Registry) stream(w http.ResponseWriter, r *http.Request, body io.Reader, blob ocispec.Descriptor, part byteRange) error {
	buffer := chunks.Get().(*[chunkBytes]byte)
	defer chunks.Put(buffer)
	for sent := int64(0); ; sent += chunkBytes {
		chunk := buffer[:min(chunkBytes, part.length-sent)]
		last := part.length-sent <= chunkBytes
		err := fill(chunk, body, last)
		if fault.ReasonOf(err) == store.Damaged {
			g.damaged.put(blob.Digest, err, 1)
		}
		switch {
		case err != nil && sent == 0:
			return err
		case err != nil:
			g.logFailure(r, err)
			panic(http.ErrAbortHandler)
		case sent == 0:
			writeBlobHeader(w, blob, part)
		}
		if g.downloads.send(w, chunk) != nil || last {
			return nil
		}
	}
}

// fill reads one chunk. After the last one it reads on to the end of body, so that a digest mismatch is
// noticed before that chunk is sent.
func fill(chunk []byte, body io.Reader, last bool) error {
	if _, err := io.ReadFull(body, chunk); err != nil || !last {
		return err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(body, 1))
	if err == nil && extra > 0 {
		return backend.UnexpectedFailure.Errorf("the store sent more than the range that was asked for: check for a proxy in between")
	}
	return err
}

func writeBlobHeader(w http.ResponseWriter, blob ocispec.Descriptor, part byteRange) {
	setDigestHeaders(w, blob.Digest)
	w.Header().Set("Accept-Ranges", "bytes")
	w.Header().Set("Content-Type", blobType)
	w.Header().Set("Content-Length", strconv.FormatInt(part.length, 10))
	if part.partial {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.offset, part.offset+part.length-1, blob.Size))
		w.WriteHeader(http.StatusPartialContent)
	}
}

// send writes data with a deadline. That drops a client that has stopped reading, without limiting the
// time of a whole download.
func send(w http.ResponseWriter, data []byte) error {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // if this fails, so does the write
	_, err := w.Write(data)
	return err
}

var oneRange = regexp.MustCompile(`^bytes=(\d*)-(\d*)$`)

// byteRange is the part of a blob to send. partial is true if a Range header asked for it.
type byteRange struct {
	offset, length int64
	partial        bool
}

// requestedRange honours a Range header with a single range. For anything else it returns the whole blob,
// as HTTP allows.
func requestedRange(r *http.Request, blob ocispec.Descriptor) (part byteRange, satisfiable bool) {
	bounds := oneRange.FindStringSubmatch(r.Header.Get("Range"))
	condition := r.Header.Get("If-Range")
	if bounds == nil || blob.Size == 0 || r.Method != http.MethodGet || condition != "" && condition != `"`+blob.Digest.String()+`"` {
		return byteRange{length: blob.Size}, true
	}
	// A number that is too large becomes the largest, which means the same here.
	first, _ := strconv.ParseInt(bounds[1], 10, 64)
	last, _ := strconv.ParseInt(bounds[2], 10, 64)
	switch {
	case bounds[1] == "":
		first, last = max(0, blob.Size-last), blob.Size-1
	case bounds[2] == "" || last >= blob.Size:
		last = blob.Size - 1
	}
	return byteRange{offset: first, length: last - first + 1, partial: true}, first <= last
}
