"""A tea shop with an assistant in it. Each customer is a tenant, with a plan and perhaps a key."""

import dataclasses
import hashlib
import hmac
import os
import secrets
import time
from typing import Annotated, Literal

from assistant import session_for_each_call, support_agent
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import create_engine, delete
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import sessionmaker
from tables import Base, Customer, Login, Order, Plan

from rondel import Caller, Model, Runtime, Spend, Tenant

COOKIE = "shop_login"
LOGIN_SECONDS = 86_400
USD_PER_MONTH: dict[Plan, int] = {"free": 1, "pro": 20}
CENTS = {"sencha": 900, "assam": 700}


class Credentials(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9]{1,40}$")
    password: str = Field(min_length=8, max_length=200)


class SignUp(Credentials):
    plan: Plan = "free"
    model_key: str | None = Field(None, pattern=r"^[!-~]{8,300}$")


class NewPlan(BaseModel):
    plan: Plan


class NewOrder(BaseModel):
    item: Literal["sencha", "assam"]


def create_app(
    model: Model | None = None, shop_db: str = "sqlite:///shop.db", rondel_db: str = "rondel.db"
) -> FastAPI:
    shops_model = model or Model(os.environ.get("SHOP_MODEL", "anthropic:claude-sonnet-5-5"))
    engine = create_engine(shop_db)
    Base.metadata.create_all(engine)
    transaction = sessionmaker(engine).begin

    def find_tenant(name: str) -> Tenant | None:
        with transaction() as db:
            if (customer := db.get(Customer, name)) is None:
                return None
            if customer.model_key:
                return Tenant(name, model=dataclasses.replace(shops_model, api_key=customer.model_key))
            return Tenant(name, spend=Spend(usd_per_month=USD_PER_MONTH[customer.plan]))

    def signed_in(request: Request) -> str | None:
        with transaction() as db:
            login = db.get(Login, _digest(request.cookies.get(COOKIE, "")))
            return login.customer if login and login.expires_at > time.time() else None

    def who(request: Request) -> Caller | None:
        name = signed_in(request)
        return Caller(role="user", user=name, tenant=name) if name else None

    def customer_name(request: Request) -> str:
        if name := signed_in(request):
            return name
        raise HTTPException(401, "Sign in first.")

    rondel = Runtime(
        [support_agent(shops_model)],
        db=rondel_db,
        deps=engine,
        deps_per_call=session_for_each_call,
        tenants=find_tenant,
    )
    app = FastAPI(lifespan=rondel.lifespan)
    app.mount("/assistant", rondel.asgi(authenticate=who))

    @app.post("/signup", status_code=201)
    def sign_up(form: SignUp, request: Request, response: Response) -> None:
        if form.name == "default":  # It is the tenant of the shop's own runs.
            raise HTTPException(409, "That name is taken.")
        salt = secrets.token_bytes(16)
        customer = Customer(
            name=form.name,
            salt=salt,
            password_hash=_stretched(form.password, salt),
            plan=form.plan,
            model_key=form.model_key,
        )
        try:
            with transaction() as db:
                db.add(customer)
        except IntegrityError:
            raise HTTPException(409, "That name is taken.") from None
        log_in(form, request, response)

    @app.post("/login")
    def log_in(form: Credentials, request: Request, response: Response) -> None:
        token = secrets.token_urlsafe()
        with transaction() as db:
            known = db.get(Customer, form.name)
            given = _stretched(form.password, known.salt if known else b"")
            if not (known and hmac.compare_digest(given, known.password_hash)):
                raise HTTPException(401, "The name or the password is wrong.")
            db.add(
                Login(token_hash=_digest(token), customer=form.name, expires_at=time.time() + LOGIN_SECONDS)
            )
        secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, token, LOGIN_SECONDS, httponly=True, samesite="lax", secure=secure)

    @app.post("/logout")
    def log_out(request: Request) -> None:
        with transaction() as db:
            db.execute(delete(Login).where(Login.token_hash == _digest(request.cookies.get(COOKIE, ""))))

    @app.put("/plan")
    def change_plan(form: NewPlan, name: Annotated[str, Depends(customer_name)]) -> None:
        with transaction() as db:
            db.get_one(Customer, name).plan = form.plan

    @app.post("/orders", status_code=201)
    def order(form: NewOrder, name: Annotated[str, Depends(customer_name)]) -> dict[str, int]:
        with transaction() as db:
            db.add(new := Order(customer=name, item=form.item, cents=CENTS[form.item]))
            db.flush()
            return {"id": new.id}

    return app


def _stretched(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(errors="replace"), salt=salt, n=2**14, r=8, p=1)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
