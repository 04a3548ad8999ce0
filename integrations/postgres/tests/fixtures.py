from safetimer_postgres.settings import Settings


def settings(**changes):
    usual = {
        "hosts": ["127.0.0.1", "192.0.2.2"],
        "address": "192.0.2.100/24",
        "config_dir": "/srv/etc",
        "data_dir": "/srv/data",
        "bin_dir": "/srv/bin",
        "password": "p" * 32,
    }
    return Settings(**usual | changes)
