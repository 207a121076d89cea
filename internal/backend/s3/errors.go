package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	minio "github.com/minio/minio-go/v7"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
	"github.com/imagevault/imagevault/internal/fault"
)

var (
	fullCodes = []string{"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}
	// regionCodes are the refusals from which minio-go takes the bucket's region.
	regionCodes = []string{"AuthorizationHeaderMalformed", "InvalidRegion", "AccessDenied"}
)

func isKMS(answer minio.ErrorResponse) bool {
	return strings.HasPrefix(strings.ToUpper(answer.Code), "KMS")
}

func refusal(err error) (remote.Trouble, bool) {
	answer, refused := errors.AsType[minio.ErrorResponse](err)
	return troubleOfAnswer(answer), refused
}

func troubleOfAnswer(answer minio.ErrorResponse) remote.Trouble {
	byStatus := remote.TroubleOfStatus(answer.StatusCode)
	switch {
	case slices.Contains(fullCodes, answer.Code), isKMS(answer) && !strings.Contains(answer.Code, "Throttl"):
		return remote.Final
	case strings.HasPrefix(answer.Code, "SlowDown"), strings.Contains(answer.Code, "Throttl"),
		answer.Code == "RequestLimitExceeded", answer.Code == "OperationAborted":
		return remote.Throttled
	case byStatus == remote.Final && slices.Contains([]string{"RequestTimeout", "IncompleteBody", "BadDigest"}, answer.Code):
		return remote.Failed
	}
	return byStatus
}

// namesRegion reports whether minio-go has learnt the bucket's region from a refusal.
func namesRegion(err error) bool {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer.Region != "" && slices.Contains(regionCodes, answer.Code)
}

// wrap gives an S3 error a reason, and a message that says how to fix it. It leaves out the server's own
// message, because some servers echo the request.
func (s *Backend) wrap(action, key string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if cause := backend.Cause(err); cause != nil {
		return cause
	}
	if answer, answered := errors.AsType[minio.ErrorResponse](err); answered {
		return s.wrapRefusal(action, key, answer)
	}
	return remote.Explain(err, s.core.EndpointURL().String(), fmt.Sprintf("%s %s/%s", action, s, key))
}

func (s *Backend) wrapRefusal(action, key string, answer minio.ErrorResponse) error {
	endpoint := s.core.EndpointURL()
	switch {
	case s.anonymous && (answer.Code == "AccessDenied" || answer.StatusCode == http.StatusUnauthorized):
		return backend.Errorf(backend.AccessDenied, "%s denies access to %s %s/%s, and no keys were sent: set AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY, or use --s3-profile, --s3-identity or --imagestore", endpoint, action, s, key)
	case s.identity != googleIdentity:
	case answer.StatusCode == http.StatusUnauthorized:
		return backend.Errorf(backend.IdentityFailed, "%s refuses the Google identity's token: check the endpoint, and that the service account is enabled", endpoint)
	case answer.Code == "AccessDenied":
		return backend.Errorf(backend.AccessDenied, "%s denies access to %s %s/%s: grant the Google identity roles/storage.objectUser on the bucket", endpoint, action, s, key)
	}
	switch answer.Code {
	case "NoSuchBucket":
		return backend.Errorf(backend.BucketNotFound, "bucket %q does not exist at %s: create it or correct its name", s.bucket, endpoint)
	case "InvalidAccessKeyId":
		return backend.Errorf(backend.InvalidAccessKey, "%s does not know the access key: correct AWS_ACCESS_KEY_ID", endpoint)
	case "ExpiredToken", "InvalidToken", "InvalidTokenId":
		return backend.Errorf(backend.InvalidAccessKey, "%s refuses the session token: renew AWS_SESSION_TOKEN", endpoint)
	case "SignatureDoesNotMatch":
		return backend.Errorf(backend.InvalidSecretKey, "%s refuses the secret key: correct AWS_SECRET_ACCESS_KEY", endpoint)
	case "AccessDenied", "AllAccessDisabled":
		return backend.Errorf(backend.AccessDenied, "%s denies access to %s %s/%s: use keys that may list, get and put objects there", endpoint, action, s, key)
	case "AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect":
		return backend.Errorf(backend.WrongRegion, "bucket %q is in another region (%s): correct the region", s.bucket, answer.Code)
	case "InvalidStorageClass":
		return backend.Errorf(backend.InvalidSettings, "%s has no storage class %s: choose one that it offers, or none", endpoint, s.storageClass)
	case "InvalidObjectState":
		return backend.Errorf(backend.Archived, "%s/%s is in an archive tier: thaw it, and remove the bucket's rule that moved it", s, key)
	case "RequestTimeTooSkewed":
		return backend.Errorf(backend.AccessDenied, "%s refuses this machine's time: set its clock", endpoint)
	}
	switch {
	case answer.Code == "NoSuchKey" && action == "read":
		return fmt.Errorf("%s: %w", key, backend.ErrNotFound)
	case answer.StatusCode == http.StatusUnauthorized:
		return backend.Errorf(backend.InvalidAccessKey, "%s refuses the keys: correct AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", endpoint)
	case slices.Contains(fullCodes, answer.Code):
		return backend.Errorf(backend.Full, "%s is full: free some space or raise its quota", s)
	case troubleOfAnswer(answer) != remote.Final:
		return backend.Errorf(backend.UnexpectedFailure, "cannot %s %s/%s: %s keeps answering %d %.60q: try again later", action, s, key, endpoint, answer.StatusCode, answer.Code)
	case isKMS(answer), answer.Code == "NotImplemented" && action == "write" && s.encryption != nil:
		return backend.Errorf(backend.InvalidSettings, "%s cannot use the encryption of %s (%.60q): check that it has a KMS, and the key", endpoint, s, answer.Code)
	}
	return backend.Errorf(backend.UnexpectedFailure, "cannot %s %s/%s: %s answered %d %.60q", action, s, key, endpoint, answer.StatusCode, answer.Code)
}

// wrapDenied is wrap for a request that needs more rights than an export does. If access is denied, the
// message names the missing permission.
func (s *Backend) wrapDenied(permission, action, key string, err error) error {
	explained := s.wrap(action, key, err)
	if fault.ReasonOf(explained) == backend.AccessDenied && minio.ToErrorResponse(err).Code == "AccessDenied" && s.identity != googleIdentity && !s.anonymous {
		return backend.Errorf(backend.AccessDenied, "these keys need %s to %s %s/%s: grant it, or use other keys", permission, action, s, key)
	}
	return explained
}
