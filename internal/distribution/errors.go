package distribution

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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

// Refusal is all that is kept of an answer other than 2xx, because the rest may echo credentials.
type Refusal struct {
	Status int
	// Code is the registry's own, such as NAME_UNKNOWN. It may be empty.
	Code string
}

func (r Refusal) String() string {
	if r.Code == "" {
		return fmt.Sprint("HTTP ", r.Status)
	}
	return fmt.Sprint("HTTP ", r.Status, " ", r.Code)
}

// Denied reports whether the status is 401 or 403.
func (r Refusal) Denied() bool {
	return r.Status == http.StatusUnauthorized || r.Status == http.StatusForbidden
}

func (r Refusal) transient() bool {
	return r.Status == http.StatusRequestTimeout || r.Status >= http.StatusInternalServerError && r.Status != http.StatusNotImplemented
}

type refusedError struct {
	error
	refusal Refusal
}

func (e refusedError) Unwrap() error { return e.error }

// RefusalOf returns the registry's answer to the request that failed. It is zero if the request failed in
// another way, such as at the token service.
func RefusalOf(err error) Refusal {
	found, _ := errors.AsType[refusedError](err)
	return found.refusal
}

var errorCode = regexp.MustCompile(`^[A-Z_]{1,40}$`)

func refusalOf(answer *transport.Error) Refusal {
	refusal := Refusal{Status: answer.StatusCode}
	if len(answer.Errors) > 0 && errorCode.MatchString(string(answer.Errors[0].Code)) {
		refusal.Code = string(answer.Errors[0].Code)
	}
	return refusal
}

type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// Transient marks an error as one that Repository.Retry retries.
func Transient(err error) error { return transientError{err} }

func isTransient(err error) bool { return errors.As(err, new(transientError)) }

// explain gives a reason and a message to a request for subject that got no answer, or only part of one.
func (r *registry) explain(subject string, err error) error {
	if outer, wrapped := errors.AsType[*url.Error](err); wrapped {
		err = outer.Err // the outer error quotes a URL that may be signed
	}
	switch {
	case fault.ReasonOf(err) == httpx.ForbiddenAddress:
		return httpx.ForbiddenAddress.Errorf("%s is, or leads to, a link-local or cloud metadata address, to which imagevault never connects", r.host)
	case err == nil, errors.Is(err, context.Canceled), fault.ReasonOf(err) != fault.Unknown:
		return err
	case httpx.Untrusted(err):
		return Untrusted.Errorf("cannot trust %s (%s): add its CA to the trusted certificates", r.host, httpx.Cause(err))
	case speaksPlainHTTP(err):
		return Unreachable.Errorf("%s does not speak TLS: give it a certificate, or allow plain HTTP for it (an ImageStore's plainHTTP, --plain-http, or http:// in restore's --to)", r.host)
	case errors.Is(err, errPlainHTTP):
		return Unreachable.Errorf("%s sends the request for %s on to an address without TLS: correct that, or allow plain HTTP for the registry", r.host, subject)
	case errors.Is(err, errRedirectLoop):
		return RegistryError.Errorf("%s redirects the request for %s in a loop: see the registry's configuration", r.host, subject)
	}
	return Transient(Unreachable.Errorf("cannot reach %s for %s (%s): check the host's name and the network", r.host, subject, httpx.Cause(err)))
}

func speaksPlainHTTP(err error) bool {
	return errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError))
}

// explainRefusal gives a reason and a message to the registry's refusal of a request for subject.
func explainRefusal(access Access, subject string, refusal Refusal) error {
	host := access.Host
	switch status := refusal.Status; {
	case refusal.transient():
		return Transient(Unreachable.Errorf("%s is out of order (%s for %s): try again later", host, refusal, subject))
	case refusal.Denied() && access.Push:
		return Unauthorized.Errorf("%s refuses a push to %s (%s): give credentials that may push there, create the repository or its project, "+
			"or use --flatten if the registry takes only OWNER/NAME", host, access.Path, refusal)
	case refusal.Denied():
		return Unauthorized.Errorf("%s refuses access to %s (%s): check the name, and give credentials that have access", host, subject, refusal)
	case access.Push && (refusal.Code == "NAME_UNKNOWN" || status == http.StatusNotFound && refusal.Code == ""):
		return NotFound.Errorf("%s has no repository %s (%s): create it first; restore --dry-run lists those that are needed", host, access.Path, refusal)
	case access.Push && refusal.Code == "NAME_INVALID":
		return RegistryError.Errorf("%s does not take the repository name %s (%s): change it with --flatten or --map", host, access.Path, refusal)
	case !access.Push && (status == http.StatusNotFound || status == http.StatusGone):
		return NotFound.Errorf("%s does not have %s (%s): check the name, or push the image again", host, subject, refusal)
	case status == http.StatusRequestEntityTooLarge:
		return RegistryError.Errorf("%s, or a proxy in front of it, finds %s too large (%s): raise its limit on the size of a request, or its quota", host, subject, refusal)
	case access.Push && status == http.StatusMethodNotAllowed:
		return RegistryError.Errorf("%s takes no push to %s (%s): it may be read-only, or a proxy cache", host, access.Path, refusal)
	}
	return RegistryError.Errorf("%s answered %s for %s: see the registry's log", host, refusal, subject)
}

// explainTokenRefusal never gives NotFound, since a token service says nothing about what the registry has.
func explainTokenRefusal(access Access, refusal Refusal) error {
	if refusal.Denied() || refusal.transient() {
		return explainRefusal(access, "a token for "+access.Path, refusal)
	}
	return RegistryError.Errorf("%s answered %s for a token for %s: check the credentials, and see the registry's log", access.Host, refusal, access.Path)
}
