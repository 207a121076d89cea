package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/internal/remote"
)

// sasPermissions are the letters that a SAS needs for each action.
var sasPermissions = map[string]string{"read": "r", "write": "w", "list": "l", "delete": "d"}

func refusal(err error) (remote.Trouble, bool) {
	answer, refused := errors.AsType[*azcore.ResponseError](err)
	if !refused {
		return remote.Final, false
	}
	switch bloberror.Code(answer.ErrorCode) {
	case bloberror.ServerBusy:
		return remote.Throttled, true
	case bloberror.OperationTimedOut: // the operation may or may not have succeeded
		return remote.Lost, true
	case bloberror.MD5Mismatch:
		return remote.Failed, true
	}
	return remote.TroubleOfStatus(answer.StatusCode), true
}

// wrap gives an error a reason, and a message that says how to fix it. It leaves out the SDK's message, which
// quotes the request and the answer.
func (b *Backend) wrap(action, key string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if cause := backend.Cause(err); cause != nil {
		return cause
	}
	if answer, refused := errors.AsType[*azcore.ResponseError](err); refused {
		return b.wrapRefusal(action, key, answer)
	}
	return remote.Explain(err, b.endpoint, fmt.Sprintf("%s %s/%s", action, b, key))
}

func (b *Backend) wrapRefusal(action, key string, answer *azcore.ResponseError) error {
	switch code := bloberror.Code(answer.ErrorCode); code {
	case bloberror.BlobNotFound:
		if action == "read" {
			return fmt.Errorf("%s: %w", key, backend.ErrNotFound)
		}
	case bloberror.ContainerNotFound, bloberror.ContainerBeingDeleted:
		return backend.Errorf(backend.BucketNotFound, "container %q does not exist at %s: create it or correct its name", b.container, b.endpoint)
	case bloberror.ResourceNotFound:
		return backend.Errorf(backend.BucketNotFound, "%s has no container %q for this caller: check the account, the container and the credentials", b.endpoint, b.container)
	case bloberror.AccountIsDisabled, bloberror.ContainerDisabled:
		return backend.Errorf(backend.AccessDenied, "%s is disabled (%s): check the account and its subscription", b, code)
	case "AccountRequiresHttps", bloberror.AuthorizationProtocolMismatch:
		return backend.Errorf(backend.InvalidSettings, "%s takes only HTTPS: correct the endpoint", b.endpoint)
	case "KeyBasedAuthenticationNotPermitted":
		return backend.Errorf(backend.AccessDenied, "the account %s allows no key, and no SAS made with one: use WorkloadIdentity", b.account)
	case bloberror.AuthorizationSourceIPMismatch:
		return backend.Errorf(backend.AccessDenied, "the SAS does not allow this address to reach %s: make one that does", b.endpoint)
	case bloberror.AuthorizationFailure:
		return backend.Errorf(backend.AccessDenied, "%s denies access to %s %s/%s: check that the account's firewall admits this network, and %s",
			b.endpoint, action, b, key, b.credentialAdvice(action))
	case bloberror.AuthenticationFailed, bloberror.InvalidAuthenticationInfo:
		return b.refusedCredential()
	case bloberror.BlobArchived, bloberror.BlobBeingRehydrated:
		return backend.Errorf(backend.Archived, "%s/%s is in the archive tier: rehydrate it, and remove the account's rule that moved it", b, key)
	case bloberror.BlobImmutableDueToPolicy, "BlobImmutableDueToLegalHold":
		return backend.Errorf(backend.AccessDenied, "cannot %s %s/%s, which is immutable: put the policy or legal hold on versions, not on the container", action, b, key)
	case bloberror.InvalidBlockList:
		return backend.Errorf(backend.UnexpectedFailure, "cannot write %s/%s: another writer or a prune has discarded the uploaded blocks: try again", b, key)
	}
	switch trouble, _ := refusal(answer); {
	case answer.StatusCode == http.StatusUnauthorized && b.authorization != anonymous:
		return b.refusedCredential()
	case answer.StatusCode == http.StatusUnauthorized, answer.StatusCode == http.StatusForbidden, answer.ErrorCode == "PublicAccessNotPermitted":
		return backend.Errorf(backend.AccessDenied, "%s denies access to %s %s/%s: %s", b.endpoint, action, b, key, b.credentialAdvice(action))
	case trouble != remote.Final:
		return backend.Errorf(backend.UnexpectedFailure, "cannot %s %s/%s: %s keeps answering %d %.60q: try again later", action, b, key, b.endpoint, answer.StatusCode, answer.ErrorCode)
	}
	return backend.Errorf(backend.UnexpectedFailure, "cannot %s %s/%s: %s answered %d %.60q", action, b, key, b.endpoint, answer.StatusCode, answer.ErrorCode)
}

func (b *Backend) refusedCredential() error {
	switch b.authorization {
	case byKey:
		return backend.Errorf(backend.InvalidSecretKey, "%s refuses the account key: correct AZURE_STORAGE_KEY, or this machine's clock", b.endpoint)
	case bySAS:
		return backend.Errorf(backend.InvalidAccessKey, "%s refuses the SAS, which has expired, was revoked or is for another container: renew AZURE_STORAGE_SAS_TOKEN", b.endpoint)
	case byIdentity:
		return backend.Errorf(backend.IdentityFailed, "%s refuses the identity's token: check that the identity is in the account's tenant", b.endpoint)
	}
	return backend.Errorf(backend.AccessDenied, "%s denies access: %s", b.endpoint, b.credentialAdvice(""))
}

// credentialAdvice says what the credential needs for an action.
func (b *Backend) credentialAdvice(action string) string {
	switch b.authorization {
	case byKey:
		return "use a current key of the account in AZURE_STORAGE_KEY"
	case bySAS:
		return "use a current SAS for the container, with the permission " + sasPermissions[action]
	case byIdentity:
		return "give the identity the role Storage Blob Data Contributor on the container"
	}
	return "no credentials were sent, so set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or use an identity"
}
