package s3_test

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/s3"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
)

func listError(t *testing.T, storage backend.Backend) (last error) {
	for _, last = range storage.List(t.Context(), "a/") {
		continue
	}
	return last
}

func TestOddHeadersAreWorkedAround(t *testing.T) {
	const key = layout.BlobsPrefix + "a"
	without := func(name string) spoiler { return changing(func(answer *http.Response) { answer.Header.Del(name) }) }
	for name, odd := range map[string]spoiler{
		"no Content-Length": without("Content-Length"),
		"no Last-Modified":  without("Last-Modified"),
		"Expires of -1":     changing(func(answer *http.Response) { answer.Header.Set("Expires", "-1") }),
		"HEAD has length 0": changing(func(answer *http.Response) {
			if answer.Request.Method == http.MethodHead {
				answer.Header.Set("Content-Length", "0")
			}
		}),
		"HEAD has no route": func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
			if r.Method == http.MethodHead {
				return reply(http.StatusNotFound, ""), nil
			}
			return forward(), nil
		},
		"Range ignored": func(r *http.Request, forward func() *http.Response) (*http.Response, error) {
			answer := forward()
			if r.Header.Get("Range") != "" {
				answer.StatusCode = http.StatusOK
				answer.Header.Del("Content-Range")
				answer.Header.Set("Content-Length", "36")
				answer.Body = io.NopCloser(strings.NewReader(content))
			}
			return answer, nil
		},
	} {
		withSpoiled(t, name, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), key, []byte(content)))
			b.spoil(odd)
			assert.Equal(t, content, string(backendtest.Get(t, b, key)))
			part, err := read(b.GetRange(t.Context(), key, 3, 4))
			require.NoError(t, err)
			assert.Equal(t, "3456", part)
			size, err := b.Size(t.Context(), key)
			require.NoError(t, err)
			assert.EqualValues(t, len(content), size)
			modified, err := b.Modified(t.Context(), key)
			require.NoError(t, err)
			assert.WithinDuration(t, time.Now(), modified, time.Minute)
			_, err = b.Size(t.Context(), layout.BlobsPrefix+"missing")
			assert.ErrorIs(t, err, store.ErrNotFound)
		})
	}
}

func TestUnusableAnswersAreNamed(t *testing.T) {
	const page = "<!DOCTYPE html><html><body>Please log in</body></html>"
	check := func(t *testing.T, err error, says string) {
		t.Helper()
		assert.ErrorContains(t, err, says)
		assert.Equal(t, backend.UnusableAnswer, fault.ReasonOf(err))
		assert.False(t, store.Lacks(err))
	}
	for _, status := range []int{http.StatusOK, http.StatusNotFound} {
		withSpoiled(t, "a page with "+http.StatusText(status), func(t *testing.T, b *spoiled) {
			b.spoil(answering(status, page))
			_, getErr := b.Get(t.Context(), "a/1")
			_, sizeErr := b.Size(t.Context(), "a/1")
			_, beginErr := b.Begin(t.Context(), "a/1", backend.MinPartSize)
			for _, err := range []error{getErr, sizeErr, beginErr, listError(t, b), b.Put(t.Context(), "a/1", nil), b.Delete(t.Context(), "a/1")} {
				check(t, err, "HTML page")
			}
		})
	}
	for says, odd := range map[string]spoiler{
		"in place of a listing": answering(http.StatusOK, `{"items":[]}`),
		"NextContinuationToken": answering(http.StatusOK, "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
		"lacks the LastModified": changing(func(answer *http.Response) {
			body, _ := io.ReadAll(answer.Body)
			answer.Body = io.NopCloser(bytes.NewReader(regexp.MustCompile(`<LastModified>.*?</LastModified>`).ReplaceAll(body, nil)))
		}),
		"in the middle of a listing": func(r *http.Request, _ func() *http.Response) (*http.Response, error) {
			if r.URL.Query().Has("continuation-token") {
				return reply(http.StatusNotFound, "<Error><Code>NoSuchKey</Code></Error>"), nil
			}
			return reply(http.StatusOK, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken></ListBucketResult>"), nil
		},
	} {
		withSpoiled(t, says, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), "a/1", nil))
			b.spoil(odd)
			check(t, listError(t, b), says)
		})
	}
	for header, value := range map[string]string{"Content-Range": "bytes 5-8/36", "Content-Encoding": "gzip"} {
		withSpoiled(t, header, func(t *testing.T, b *spoiled) {
			require.NoError(t, b.Put(t.Context(), "a/1", []byte(content)))
			b.spoil(changing(func(answer *http.Response) { answer.Header.Set(header, value) }))
			_, err := read(b.GetRange(t.Context(), "a/1", 3, 4))
			check(t, err, header)
		})
	}
}

func TestServicesThatListDifferently(t *testing.T) {
	withSpoiled(t, "an empty listing is a 404", func(t *testing.T, b *spoiled) {
		b.spoil(refusing(http.StatusNotFound, "NoSuchKey"))
		assert.Empty(t, backendtest.List(t, b, "a/"))
	})
	withSpoiled(t, "uploads cannot be listed", func(t *testing.T, b *spoiled) {
		b.spoilOnce(http.MethodGet, "uploads", refusing(http.StatusNotImplemented, "NotImplemented"))
		_, err := prune.Run(t.Context(), b.open())
		assert.NoError(t, err)
	})
}

func TestProbeTriesAMultipartUpload(t *testing.T) {
	for _, step := range [][2]string{{http.MethodPost, "uploads"}, {http.MethodPut, "partNumber"}, {http.MethodPost, "uploadId"}} {
		withSpoiled(t, step[1], func(t *testing.T, b *spoiled) {
			b.spoilOnce(step[0], step[1], refusing(http.StatusForbidden, "AccessDenied"))
			err := b.open().Probe(t.Context())
			assert.Equal(t, backend.AccessDenied, fault.ReasonOf(err))
			assert.ErrorContains(t, err, "multipart upload")
		})
	}
}

// hostRecorder answers by itself, so that nothing is sent.
type hostRecorder struct{ host string }

func (h *hostRecorder) RoundTrip(r *http.Request) (*http.Response, error) {
	h.host = r.URL.Host
	return reply(http.StatusOK, ""), nil
}

func TestAmazonIsDualStackOnlyOnRequest(t *testing.T) {
	for endpoint, want := range map[string]string{
		"":                                     "images.s3.eu-west-1.amazonaws.com",
		"s3.eu-west-1.amazonaws.com":           "images.s3.eu-west-1.amazonaws.com",
		"s3.dualstack.eu-west-1.amazonaws.com": "images.s3.dualstack.eu-west-1.amazonaws.com",
	} {
		var recorder hostRecorder
		storage, err := s3.NewWithTransport(backend.S3{Bucket: "images", Region: "eu-west-1", Endpoint: endpoint}, &recorder)
		require.NoError(t, err)
		require.NoError(t, storage.Put(t.Context(), "a", nil))
		assert.Equal(t, want, recorder.host)
	}
}
