//! Confines one request, on a socket or to an OpenAI route.

use std::sync::Arc;

use proxy_core::block::AccountId;
use proxy_core::json::Edit;
use proxy_core::protocol::confine::table::Serve;
use proxy_core::protocol::confine::view::View;
use proxy_core::protocol::headers::BILLING_HEADER;
use proxy_core::protocol::reference::{Reference, Referent};
use proxy_core::protocol::refusal::Refusal;
use proxy_core::protocol::request::Request;
use proxy_core::run::SessionKey;
use proxy_core::run::caller::{Caller, Claim, ClaimSource};
use proxy_core::run::owner::Owner;
use proxy_core::run::ownership::Whose;

use super::agents;
use super::keys::Keys;
use crate::enrich::Identity;
use crate::proxy::client::Client;
use crate::proxy::role::Role;
use crate::proxy::upstream;

pub struct Confined {
    pub role: Role,
    /// Whose turn it is, if it is one.
    pub owner: Option<Owner>,
    /// Only for a user's client.
    pub view: Option<Arc<View>>,
    /// The one that the request is about, as the gateway is to have it.
    pub conversation: Option<SessionKey>,
}

/// `role` is the client's before any look-up. A turn that gets a block has an `identity`.
pub async fn confine(
    client: Client<'_>,
    role: Role,
    request: &mut Request,
    identity: Option<&Identity>,
) -> Result<Confined, Refusal> {
    let mut confined = Confined {
        role,
        owner: identity.and_then(|identity| identity.owner.clone()),
        view: None,
        conversation: request.written_key(),
    };
    match apply(client, request, identity, &mut confined).await {
        Err(refusal) if !role.is_rolled_back() => return Err(refusal),
        _ => {}
    }
    let effect = request.effect();
    if let Some(key) = confined.conversation.as_ref().filter(|_| effect.restarts) {
        client.state.enricher.memory.deliveries.invalidate(key);
        if effect.deletes {
            client.proxy.known.vacate(key);
        }
    }
    Ok(confined)
}

async fn apply(
    client: Client<'_>,
    request: &mut Request,
    identity: Option<&Identity>,
    confined: &mut Confined,
) -> Result<(), Refusal> {
    let objection = request.service.objection.clone();
    // Unless it may be an operator's, this needs no look-up.
    if confined.role == Role::User && client.ownership().operators.is_empty() {
        objection.clone().map_or(Ok(()), Err)?;
    }
    let identified = identity.and_then(|identity| identity.owner.as_ref());
    let view = view(client, confined.role, request, identified).await?;
    let owner = view.as_ref().map(|view| &view.owner).or(identified);
    let role = client.role(&request.caller, owner);
    confined.role = role;
    request.is_disarmed &= role != Role::Operator;

    if role == Role::User {
        objection.map_or(Ok(()), Err)?;
        check_room(client, request)?;
        let removals = std::mem::take(&mut request.service.removals);
        request.edit(removals);
    }
    agents::check(client, role, request).await?;
    if let Some(owner) = identified.filter(|_| role != Role::User) {
        check_entry(client, role, request, owner).await?;
    }
    let Some(view) = view else {
        return Ok(());
    };
    if role == Role::User {
        Box::pin(check_billed(client, request, &view.owner)).await?;
        confined.view = Some(view.clone());
    }
    let has_account = identity.and_then(|identity| identity.profile.as_ref()?.account.as_ref());
    let stores_block = has_account.is_some();
    let keys = Keys {
        client,
        view,
        role,
        stores_block,
    };
    Box::pin(rewrite(&keys, request, confined)).await
}

/// Everyone reads a room, so nothing gets there that is, or passes for, one account's.
fn check_room(client: Client<'_>, request: &mut Request) -> Result<(), Refusal> {
    let is_shared = |key: SessionKey| client.ownership().is_shared(&key);
    if !request.written_key().is_some_and(is_shared) {
        return Ok(());
    }
    if request.effect().steers {
        return Err(Refusal::SteersSharedRun);
    }
    let references = &mut request.references;
    if !references.iter().filter_map(Reference::key).all(is_shared) {
        return Err(Refusal::CopiesIntoRoom);
    }
    references.retain(|reference| reference.names != Referent::Label);
    Ok(())
}

/// The view of the request's caller, if anything in it depends on who that is.
async fn view(
    client: Client<'_>,
    role: Role,
    request: &Request,
    identified: Option<&Owner>,
) -> Result<Option<Arc<View>>, Refusal> {
    let caller = match role.has_own_keys() {
        true => &request.caller,
        false => &request.caller_with_key,
    };
    if !depends_on_caller(client, role, request) {
        return Ok(None);
    }
    let values = client.state.config.requests.caller.values(&request.headers);
    Ok(Some(match identified {
        Some(owner) => client.show(caller, owner.clone()),
        None => Box::pin(client.view(caller, values)).await?,
    }))
}

pub fn depends_on_caller(client: Client<'_>, role: Role, request: &Request) -> bool {
    if role.has_own_keys() {
        let service = &request.service;
        return service.serve != Serve::Forward
            || service.objection.is_some()
            || request.asked_agent.is_some()
            || !request.references.is_empty()
            || !request.billed.is_empty();
    }
    let subject = request.subject().and_then(|subject| subject.key());
    let is_for_main = subject.is_some_and(|key| client.is_main(&key));
    request.caller_with_key != Caller::Unnamed
        && (is_for_main || request.effect().label_at.is_some())
}

/// Gives each key, id and label the form that the gateway is to have.
async fn rewrite(
    keys: &Keys<'_>,
    request: &mut Request,
    confined: &mut Confined,
) -> Result<(), Refusal> {
    let (owner, role) = (&keys.view.owner, keys.role);
    // The gateway shows the model the conversation's name, and `user` is part of it.
    if let Some((naming, subject)) = request.naming.as_mut().zip(request.references.first_mut())
        && !role.is_rolled_back()
        && keys.client.state.enricher.resolves_openai_user()
    {
        let tag = owner.tag();
        naming.replace_user(owner.account().map_or(&tag, AccountId::as_str), subject);
        confined.conversation = request.written_key();
    }
    let mut references = std::mem::take(&mut request.references);
    for reference in &mut references {
        // Even a conversation that is the user's own must be named by nothing else in the request.
        let is_named_anew = role == Role::User && request.naming.is_some();
        let text = keys.confine(reference).await?;
        let Some(text) = text.or(is_named_anew.then(|| reference.text.clone())) else {
            continue;
        };
        request.rewrite(reference, &text, owner);
        if reference.names == Referent::Subject {
            confined.conversation = reference.key_as(&text);
        }
        reference.text = text;
    }
    request.references = references;
    let label_at = request.effect().label_at;
    request.edit(label_at.map(|at| Edit::insert(at, &keys.view.label_mark())));
    Ok(())
}

/// Not even the backend's turn for one account may enter another's conversation, or get its reply.
async fn check_entry(
    client: Client<'_>,
    role: Role,
    request: &Request,
    owner: &Owner,
) -> Result<(), Refusal> {
    let (known, accounts) = (&client.proxy.known, &client.state.enricher.sources.accounts);
    let run = request.run_id();
    if run.is_some_and(|id| !known.start_run(id, owner)) {
        return Err(Refusal::IdempotencyKeyInUse);
    }
    // An operator may join any chat, and `main` is about to become the caller's own.
    let is_guarded = |key: &SessionKey| role == Role::Backend && !client.is_main(key);
    let Some(key) = request.written_key().filter(is_guarded) else {
        return Ok(());
    };
    let (whose, is_tagged) = (
        client.ownership().whose(&key, owner, None),
        key.tagged_owner().is_some(),
    );
    let view = (whose == Whose::Undecided).then(|| known.view(owner.clone()));
    let is_new = view.as_ref().is_some_and(|view| view.fact(&key).is_none());
    // A caller with no account may be named by the key itself.
    let is_foreign = whose == Whose::Foreign && (owner.account().is_some() || is_tagged);
    if is_foreign || (is_new && Box::pin(accounts.leads(&key)).await) {
        return Err(Refusal::ForeignConversation);
    }
    if whose != Whose::Shared && !is_tagged && !known.enter(&key, owner) {
        return Err(Refusal::SessionKeyInUse);
    }
    view.inspect(|view| view.suggest(&key));
    Ok(())
}

/// Refuses a turn that the plugin is not there for, or would refuse itself. By then the gateway would
/// have stored the message where the conversation's holder can read it.
pub async fn check_ledger(
    client: Client<'_>,
    confined: &Confined,
    secret: &str,
) -> Result<(), Refusal> {
    let (owner, ownership) = (confined.owner.as_ref(), client.ownership());
    let may_mix = |key: &&SessionKey| {
        confined.role == Role::Backend && owner.is_some() && !ownership.is_shared(key)
    };
    let key = confined.conversation.as_ref().filter(may_mix);
    let holder = upstream::ask_plugin(client.state, key, secret).await?;
    let other = holder
        .filter(|id| owner.and_then(Owner::account) != Some(id) && !ownership.is_operator(id));
    let Some(key) = other.and(key) else {
        return Ok(());
    };
    client.proxy.known.vacate(key);
    Err(Refusal::SessionKeyInUse)
}

/// The header may hold the account's id, or the key that leads to it.
async fn check_billed(client: Client<'_>, request: &Request, owner: &Owner) -> Result<(), Refusal> {
    let (rules, enricher) = (&client.state.config.requests.caller, &client.state.enricher);
    for billed in request.billed.iter().filter(|id| !owner.is_spelled(id)) {
        let claim = Claim::new(ClaimSource::Header(BILLING_HEADER.into()), billed);
        let (caller, values) = (Caller::Claimed(vec![claim]), rules.values(&request.headers));
        if enricher.owner(&caller, values).await? != *owner {
            return Err(Refusal::ConflictingAccounts);
        }
    }
    Ok(())
}
