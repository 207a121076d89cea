package s3

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// maxDocument is far more than a page of 1,000 of the longest keys.
const maxDocument = 16 << 20

// errCut must not mention EOF, or minio-go replaces it with a text of its own.
var errCut = errors.New("its answer broke off")

// unusable is an answer that S3 would not give. Its text completes "answered with".
type unusable string

func (u unusable) Error() string { return "answered with " + string(u) }

// unknownTime stands in for a missing Last-Modified, without which minio-go refuses an object.
var unknownTime = time.Unix(0, 0).UTC()

// checkedTransport refuses the answers that minio-go would misread. Left alone, that takes a proxy's page
// for an object, an empty listing or a successful write, and any 404 for a missing key.
type checkedTransport struct{ next http.RoundTripper }

func (t checkedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	reads := request.Method == http.MethodGet || request.Method == http.MethodHead
	if reads && request.URL.RawQuery == "" && answer.StatusCode/100 == 2 {
		err = checkObject(answer)
	} else {
		err = checkDocument(request, answer)
	}
	if err != nil {
		_ = answer.Body.Close()
		return nil, err
	}
	return answer, nil
}

func checkObject(answer *http.Response) error {
	header := answer.Header
	switch encoding := header.Get("Content-Encoding"); {
	case strings.HasPrefix(header.Get("Content-Type"), "text/html"):
		return unusable("an HTML page in place of the object")
	case header.Get("ETag") == "" && header.Get("Last-Modified") == "":
		return unusable("neither an ETag nor a Last-Modified header, one of which every object has")
	case slices.Contains([]string{"gzip", "deflate", "br", "zstd"}, encoding):
		return unusable("the Content-Encoding " + encoding + ", which was not asked for")
	case answer.StatusCode == http.StatusPartialContent && header.Get("Content-Range") == "":
		return unusable("a part of the object but no Content-Range header")
	}
	modified, err := http.ParseTime(header.Get("Last-Modified"))
	if err != nil {
		modified = unknownTime
	}
	header.Set("Last-Modified", modified.Format(http.TimeFormat))
	header.Del("Expires") // caches send "0" or "-1", which minio-go refuses
	return nil
}

// checkDocument checks any answer that is not an object. It reads the body whole, so that a cut one is a
// failed request.
func checkDocument(request *http.Request, answer *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxDocument))
	if err != nil {
		return errCut
	}
	_ = answer.Body.Close()
	answer.Body = io.NopCloser(bytes.NewReader(body))
	root := rootElement(body)
	switch {
	case root == "Error":
		if xml.Unmarshal(body, new(struct{})) != nil {
			return errCut
		}
		if answer.StatusCode/100 == 2 { // an error that arose after the header was sent
			answer.StatusCode = http.StatusInternalServerError
		}
		return nil
	case answer.StatusCode == http.StatusNotFound:
		return checkNotFound(request, answer, body)
	case answer.StatusCode/100 != 2:
		return nil
	case request.Method == http.MethodPut || request.Method == http.MethodDelete:
		return checkConfirmation(request, answer, body)
	case request.URL.Query().Has("list-type"):
		return checkListing(root, body)
	case root == "" || strings.EqualFold(root, "html"):
		return unusable(describe(body) + " in place of S3's XML")
	}
	return nil
}

// checkNotFound checks a 404 that has no S3 error in its body. A gateway gives those while it has no route
// to the bucket.
func checkNotFound(request *http.Request, answer *http.Response, body []byte) error {
	bare := len(body) == 0
	switch {
	case bare && answer.Header.Get("X-Amz-Request-Id") != "":
		return nil
	case request.Method == http.MethodHead && strings.Contains(answer.Header.Get("Content-Type"), "xml"):
		return nil
	}
	return unusable("a 404 that has " + describe(body) + " in place of S3's error")
}

func checkConfirmation(request *http.Request, answer *http.Response, body []byte) error {
	if len(bytes.TrimSpace(body)) > 0 && (answer.Header.Get("ETag") == "" || isHTML(body)) {
		return unusable(describe(body) + " in place of a confirmation")
	}
	if request.Method == http.MethodDelete {
		answer.StatusCode = http.StatusNoContent // minio-go takes no other success
	}
	return nil
}

// checkListing insists on each object's size and time, since a lease without either would count as ended.
func checkListing(root string, body []byte) error {
	if !strings.HasPrefix(root, "ListBucket") && !strings.HasPrefix(root, "ListObjects") {
		return unusable(describe(body) + " in place of a listing in XML")
	}
	objects := bytes.Count(body, []byte("</Contents>"))
	for _, field := range []string{"Key", "Size", "LastModified"} {
		if bytes.Count(body, []byte("</"+field+">")) < objects {
			return unusable("a listing that lacks the " + field + " of an object")
		}
	}
	return nil
}

// rootElement returns the name of a document's first element, or "" if it is not XML.
func rootElement(body []byte) string {
	for decoder := xml.NewDecoder(bytes.NewReader(body)); ; {
		token, err := decoder.RawToken()
		if err != nil {
			return ""
		}
		if start, found := token.(xml.StartElement); found {
			return start.Name.Local
		}
	}
}

func isHTML(body []byte) bool { return strings.HasPrefix(http.DetectContentType(body), "text/html") }

// describe does not quote the body, because some servers echo the request.
func describe(body []byte) string {
	switch {
	case len(body) == 0:
		return "an empty body"
	case isHTML(body):
		return "an HTML page"
	}
	return fmt.Sprintf("%d bytes of something else", len(body))
}

// writtenSince reports whether the object of an answer was written after a moment of this machine's
// clock. It compares ages, so the clocks need not agree. The answer may not show it, and then known is false.
func writtenSince(header http.Header, moment time.Time) (written, known bool) {
	now, nowErr := http.ParseTime(header.Get("Date"))
	modified, err := http.ParseTime(header.Get("Last-Modified"))
	if cmp.Or(nowErr, err) != nil || modified.Equal(unknownTime) {
		return false, false
	}
	return now.Sub(modified) <= time.Since(moment)+time.Second, true // both headers are in whole seconds
}
