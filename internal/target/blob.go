package target

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
)

// wholeAttempts is how often a blob is sent in one request before chunks are tried. A proxy may hang up on a
// large body in place of answering 413, and on a poor link only chunks ever get through.
const wholeAttempts = 2

// Blob is a blob to push.
type Blob struct {
	ocispec.Descriptor
	// Open streams the content, and ends in an error if that does not match the digest.
	Open func() (io.ReadCloser, error)
	// MountFrom, if set, is another repository of the registry that has the blob.
	MountFrom string
}

// PushBlob makes sure that the repository has a blob, and reports whether its bytes had to be sent. An error of
// the blob's content is returned as it is.
func (r *Repository) PushBlob(ctx context.Context, blob Blob) (sent bool, err error) {
	u := &upload{Repository: r, blob: blob}
	err = r.api.Retry(ctx, func() error {
		err := u.attempt(ctx)
		code := distribution.RefusalOf(err).Code
		if code == "DIGEST_INVALID" {
			u.checkContent()
		}
		if contentErr := u.contentErr.Load(); contentErr != nil {
			return *contentErr
		}
		// The registry has lost the upload, or some of its bytes.
		if strings.HasPrefix(code, "BLOB_UPLOAD_") || code == "DIGEST_INVALID" && u.failures < wholeAttempts {
			err = distribution.Transient(err)
		}
		u.failures++
		return err
	})
	return u.sent, err
}

// upload is the push of one blob, over all of its attempts.
type upload struct {
	*Repository
	blob     Blob
	failures int
	sent     bool
	// noChunks is set once the registry has refused a chunk.
	noChunks bool
	// contentErr is the first error from reading the blob. It is kept here, because the HTTP client would report it
	// as a failure of the registry.
	contentErr atomic.Pointer[error]
}

func (u *upload) attempt(ctx context.Context) error {
	// This also finds a blob whose upload ended, but whose answer was lost.
	answer, err := u.api.Send(ctx, u.api.BlobRequest(http.MethodHead, u.blob.Digest))
	if err == nil && (answer.ContentLength <= 0 || answer.ContentLength == u.blob.Size) {
		return nil
	} else if err != nil && !refused(err) {
		return err
	}
	location, err := u.begin(ctx)
	if err != nil || location == nil {
		return err
	}
	u.sent = true
	if u.limit.exceededBy(u.blob.Size) {
		return u.sendChunks(ctx, location)
	}
	if u.failures >= wholeAttempts && u.blob.Size > smallestChunk && !u.noChunks {
		if err = u.sendChunks(ctx, location); !refused(err) {
			return err
		}
		u.noChunks = !strings.HasPrefix(distribution.RefusalOf(err).Code, "BLOB_UPLOAD_")
		return distribution.Transient(err)
	}
	err = u.finish(ctx, location, u.blob.Size)
	if distribution.RefusalOf(err).Status == http.StatusRequestEntityTooLarge && u.limit.lowerBelow(u.blob.Size) {
		return u.attempt(ctx)
	}
	return err
}

// begin returns where to send the bytes, or nil if the registry has mounted the blob.
func (u *upload) begin(ctx context.Context) (*url.URL, error) {
	request := u.api.NewRequest(http.MethodPost, "blobs/uploads/", u.subject())
	if u.blob.MountFrom != "" {
		request.URL.RawQuery = url.Values{"mount": {u.blob.Digest.String()}, "from": {u.blob.MountFrom}}.Encode()
	}
	answer, err := u.api.Send(ctx, request)
	switch {
	case err != nil && u.blob.MountFrom != "": // a registry may fail a mount in any way, and an upload does as well
		u.blob.MountFrom = ""
		return u.begin(ctx)
	case err != nil, answer.Status == http.StatusCreated && u.blob.MountFrom != "":
		return nil, err
	case answer.Location == nil:
		return nil, distribution.RegistryError.Errorf("%s answered HTTP %d with no address for %s: check that it is a registry, and not a sign-in page",
			u.api.Host, answer.Status, u.subject())
	}
	return answer.Location, nil
}

// finish ends the upload. The size is that of the whole blob, to send it with this request, or else zero.
func (u *upload) finish(ctx context.Context, location *url.URL, size int64) error {
	request := u.request(http.MethodPut, location)
	// The query is the registry's own state, and is left as it is.
	request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&digest="+url.QueryEscape(u.blob.Digest.String()), "&")
	request.Size = size
	request.Body = u.open
	_, err := u.api.Send(ctx, request)
	return err
}

func (u *upload) request(method string, location *url.URL) distribution.Request {
	return distribution.Request{Method: method, URL: *location, Subject: u.subject(), Header: http.Header{"Content-Type": {"application/octet-stream"}}}
}

func (u *upload) subject() string {
	return "the upload of blob " + u.blob.Digest.String() + " to " + u.api.Path
}

func (u *upload) open() (io.ReadCloser, error) {
	body, err := u.blob.Open()
	if err != nil {
		return nil, u.contentFailed(err)
	}
	return &content{ReadCloser: body, failed: u.contentFailed}, nil
}

func (u *upload) contentFailed(err error) error {
	u.contentErr.CompareAndSwap(nil, &err)
	return err
}

// checkContent reads the blob to its end, so that a digest mismatch in the store shows in contentErr. A request stops
// reading before that.
func (u *upload) checkContent() {
	if body, err := u.open(); err == nil {
		defer body.Close()
		_, _ = io.Copy(io.Discard, body) // the error is in contentErr
	}
}

// content reports the errors of a blob's stream, except those that come from closing it during a read.
type content struct {
	io.ReadCloser
	failed func(error) error
	closed atomic.Bool
}

func (c *content) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && !c.closed.Load() {
		err = c.failed(err)
	}
	return n, err
}

func (c *content) Close() error {
	c.closed.Store(true)
	return c.ReadCloser.Close()
}
