package httpx

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/url"
	"regexp"
)

var urlSecrets = regexp.MustCompile(`\?[^\s"]+|[^\s/"]+:[^\s/"]+@`)

// Cause describes a failed request. It leaves out the query strings and user information of URLs, which may hold
// signatures or passwords.
func Cause(err error) string {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	return urlSecrets.ReplaceAllString(err.Error(), "")
}

// Untrusted reports whether a request failed on the server's certificate.
func Untrusted(err error) bool {
	var refused *tls.CertificateVerificationError
	return errors.As(err, &refused)
}

// ExplainReads wraps a body so that every read error but io.EOF is passed through explain.
func ExplainReads(body io.ReadCloser, explain func(error) error) io.ReadCloser {
	return explainedBody{body, explain}
}

type explainedBody struct {
	io.ReadCloser
	explain func(error) error
}

func (b explainedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}
