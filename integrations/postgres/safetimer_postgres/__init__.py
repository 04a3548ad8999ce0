"""PostgreSQL failover on SafeTimer: a primary, a synchronous standby and a service address."""
