package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/store"
)

const challenge = `Basic realm="imagevault"`

// refusal is an error of the distribution API. None repeats anything from the request.
type refusal struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

var (
	errReadOnly     = &refusal{http.StatusMethodNotAllowed, "UNSUPPORTED", "this registry is read-only: add images with `imagevault export`"}
	errLogin        = &refusal{http.StatusUnauthorized, "UNAUTHORIZED", "log in with a user and password from this registry's password file"}
	errDenied       = &refusal{http.StatusForbidden, "DENIED", "the rescue signature is missing, invalid, expired or for something else"}
	errNoRoute      = &refusal{http.StatusNotFound, "UNSUPPORTED", "this path is not part of the pull API"}
	errNoRepository = &refusal{http.StatusNotFound, "NAME_UNKNOWN", "no such repository: a name starts with the image's host, as in docker.io/library/nginx"}
	errNoManifest   = &refusal{http.StatusNotFound, "MANIFEST_UNKNOWN", "this repository has no such tag or manifest in the store"}
	errNoBlob       = &refusal{http.StatusNotFound, "BLOB_UNKNOWN", "this repository has no such blob in the store"}
	errDigest       = &refusal{http.StatusBadRequest, "DIGEST_INVALID", "invalid digest: want sha256:<64 hex digits> or the like"}
	errPageSize     = &refusal{http.StatusBadRequest, "PAGINATION_NUMBER_INVALID", "invalid n: want a number, 0 or more"}
	errRange        = &refusal{http.StatusRequestedRangeNotSatisfiable, "RANGE_INVALID", "the range is not within the blob"}
)

// missing words the store's ErrNotFound for a client, and leaves any other error as it is.
func missing(err error, as *refusal) error {
	if errors.Is(err, store.ErrNotFound) {
		return as
	}
	return err
}

// refuse gives a client only the reason of a failure, since the rest describes the store.
func (g *Registry) refuse(w http.ResponseWriter, r *http.Request, err error) {
	answer, worded := errors.AsType[*refusal](err)
	if !worded {
		g.logFailure(r, err)
		if reason := fault.ReasonOf(err); reason == backend.InvalidAccessKey || reason == backend.InvalidSecretKey {
			g.keysRefused.Store(true)
		}
		answer = &refusal{http.StatusServiceUnavailable, "UNAVAILABLE", fmt.Sprintf("cannot read the store (%s): see this registry's log", fault.ReasonOf(err))}
	}
	if fault.ReasonOf(err) == store.Damaged {
		answer = &refusal{http.StatusInternalServerError, "UNKNOWN", "this is damaged in the store: run `imagevault verify` and export the image again"}
	}
	if answer == errLogin {
		w.Header().Set("WWW-Authenticate", challenge)
	}
	_ = writeJSON(w, answer.status, "application/json", map[string][]*refusal{"errors": {answer}}) // strings always encode
}

// logFailure leaves out the request's path, which may be a ticket.
func (g *Registry) logFailure(r *http.Request, err error) {
	if r.Context().Err() == nil {
		g.config.Log.Error("cannot serve from the store", "reason", fault.ReasonOf(err), "error", err)
	}
}

func writeJSON(w http.ResponseWriter, status int, mediaType string, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		writeBody(w, status, mediaType, body)
	}
	return err
}

func writeBody(w http.ResponseWriter, status int, mediaType string, body []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_ = send(w, body) // a client that has left needs no answer
}
