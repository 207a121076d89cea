package registry

import (
	"fmt"
	"io"
	"net/http"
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
	// clientPatience is how long a client may take over one chunk.
	clientPatience = 2 * time.Minute
)

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

func (g *Registry) serveBlob(w http.ResponseWriter, r *http.Request, s *store.Store, repository imageref.Ref, target string) error {
	d, err := digest.Parse(target)
	if err != nil {
		return errDigest
	}
	blob, err := s.LinkedBlob(r.Context(), repository, d)
	if err != nil {
		return missing(err, errNoBlob)
	}
	part, satisfiable := wantedSpan(r, blob)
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
		return missing(err, errNoBlob)
	}
	defer body.Close()
	return g.stream(w, r, body, blob, part)
}

// open checks a whole blob against its digest. A part cannot be checked, so none is given of a blob
// that has just failed: a client would use it to finish the download that was broken off.
func (g *Registry) open(r *http.Request, s *store.Store, blob ocispec.Descriptor, part span) (io.ReadCloser, error) {
	if part.length == blob.Size {
		return s.OpenBlob(r.Context(), blob)
	}
	if damage, known := g.damaged.get(blob.Digest); known {
		return nil, damage
	}
	return s.OpenBlobRange(r.Context(), blob.Digest, part.offset, part.length)
}

// stream returns an error only while nothing is sent. After that it can only drop the connection.
func (g *Registry) stream(w http.ResponseWriter, r *http.Request, body io.Reader, blob ocispec.Descriptor, part span) error {
	buffer := chunks.Get().(*[chunkBytes]byte)
	defer chunks.Put(buffer)
	for sent := int64(0); ; sent += chunkBytes {
		chunk, last := buffer[:min(chunkBytes, part.length-sent)], part.length-sent <= chunkBytes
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
		if send(w, chunk) != nil || last {
			return nil
		}
	}
}

// fill reads on to the end after the last chunk, so that damage shows before that chunk is sent.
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

func writeBlobHeader(w http.ResponseWriter, blob ocispec.Descriptor, part span) {
	identify(w, blob.Digest)
	w.Header().Set("Accept-Ranges", "bytes")
	w.Header().Set("Content-Type", blobType)
	w.Header().Set("Content-Length", strconv.FormatInt(part.length, 10))
	if part.asked {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.offset, part.offset+part.length-1, blob.Size))
		w.WriteHeader(http.StatusPartialContent)
	}
}

// send gives up on a client that has stopped reading, but puts no limit on a whole download.
func send(w http.ResponseWriter, data []byte) error {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientPatience)) // if this fails, so does the write
	_, err := w.Write(data)
	return err
}
