package source

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
)

// Reasons for which a registry fails.
const (
	NotFound      fault.Reason = "NotFound"
	Unauthorized  fault.Reason = "Unauthorized"
	Unreachable   fault.Reason = "Unreachable"
	Untrusted     fault.Reason = "Untrusted"
	RateLimited   fault.Reason = "RateLimited"
	RegistryError fault.Reason = "RegistryError"
	NodeLocal     fault.Reason = "NodeLocal"
)

// Gone reports whether an error means that the registry is unreachable, lacks the image or refuses access to it.
func Gone(err error) bool {
	switch fault.ReasonOf(err) {
	case NotFound, Unauthorized, Unreachable, Untrusted, RateLimited, NodeLocal:
		return true
	default:
		return false
	}
}

// Explain turns the error of a request for subject into one with a reason and a message that may be published. It
// quotes only the status and error code of a response, because the rest may echo credentials.
func (r *Registry) Explain(subject string, err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	switch pause, limited := errors.AsType[pausedError](err); {
	case limited:
		return pause // unwrapped, because the outer error quotes a URL that may be signed
	case fault.ReasonOf(err) == httpx.ForbiddenAddress:
		return httpx.ForbiddenAddress.Errorf("%s is, or leads to, a link-local or cloud metadata address, to which imagevault never connects", r.host)
	case err == nil, errors.Is(err, context.Canceled), fault.ReasonOf(err) != fault.Unknown:
		return err
	case httpx.Untrusted(err):
		return Untrusted.Errorf("cannot trust %s (%s): add its CA to the trusted certificates", r.host, httpx.Cause(err))
	case answered:
		return r.explainResponse(subject, answer)
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		if r.plainHTTP { // both schemes were tried, and this is the error of the wrong one
			return Unreachable.Errorf("%s broke off a plain HTTP request for %s: see the registry's log", r.host, subject)
		}
		return Unreachable.Errorf("%s does not speak TLS: give it a certificate, or allow plain HTTP for it (an ImageStore's plainHTTP, export's --plain-http, or http:// in restore's --to)", r.host)
	}
	return Unreachable.Errorf("cannot reach %s for %s (%s): check the host's name and the network", r.host, subject, httpx.Cause(err))
}

var errorCode = regexp.MustCompile(`^[A-Z_]{1,40}$`)

func (r *Registry) explainResponse(subject string, answer *transport.Error) error {
	status := fmt.Sprint("HTTP ", answer.StatusCode)
	if len(answer.Errors) > 0 && errorCode.MatchString(string(answer.Errors[0].Code)) {
		status += " " + string(answer.Errors[0].Code)
	}
	switch code := answer.StatusCode; {
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return Unauthorized.Errorf("%s refuses access to %s (%s): check the name, and give a login that has access", r.host, subject, status)
	case code == http.StatusNotFound, code == http.StatusGone:
		return NotFound.Errorf("%s does not have %s (%s): check the name, or push the image again", r.host, subject, status)
	case code == http.StatusTooManyRequests:
		return RateLimited.Errorf("%s is limiting requests (%s): wait, or give a login with a larger quota", r.host, status)
	case code >= http.StatusInternalServerError:
		return Unreachable.Errorf("%s is out of order (%s for %s): try again later", r.host, status, subject)
	}
	return RegistryError.Errorf("%s answered %s for %s: see the registry's log", r.host, status, subject)
}
